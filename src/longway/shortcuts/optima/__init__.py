"""One class for each family of maps, and the one place that picks among them."""
