"""Queries on one decision diagram: in plain torch, and in the CPU kernel."""
