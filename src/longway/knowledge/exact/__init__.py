"""The forms on which exact inference works, for all of the rules or for each part of them."""
