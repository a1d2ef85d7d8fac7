"""One reader for each format that a table may come in."""
