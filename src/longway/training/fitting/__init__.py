"""The trainer, its loss terms and its guidance. Touches no file."""
