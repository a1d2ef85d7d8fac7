"""A run as one file that predicts without longway. Start at `exporter.export`."""
