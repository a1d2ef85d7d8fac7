"""From the text of a program to a circuit over its choices. It knows no task."""
