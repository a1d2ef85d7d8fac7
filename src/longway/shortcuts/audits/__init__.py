"""Verdicts, counts and their evidence."""
