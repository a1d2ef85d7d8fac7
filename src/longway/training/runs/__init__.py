"""Runs, and their folders. No other room knows those."""
