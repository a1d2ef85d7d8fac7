"""The ways to name what a model tells apart that explain the labels as well as its own."""
