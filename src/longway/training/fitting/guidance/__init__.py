"""Guided training: making a few annotations decide among the optima."""
