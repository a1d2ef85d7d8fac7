"""Predictions, their metrics, and what the audit says of a model."""
