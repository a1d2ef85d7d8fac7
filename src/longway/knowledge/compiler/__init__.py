"""From a condition over numbered variables to a diagram. Knows no names and no text."""
