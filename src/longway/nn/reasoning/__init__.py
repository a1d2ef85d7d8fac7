"""Distributions over concepts and labels, and the circuits that compute them exactly."""
