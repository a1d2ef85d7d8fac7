"""The cheapest fixes: annotations, new combinations or more rules."""
