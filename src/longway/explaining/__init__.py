"""Why the rules give a vector its label, and what would change that. No torch."""

from longway.explaining.result import Alternative, Change, Explanation, Reason

__all__ = ["Alternative", "Change", "Explanation", "Reason"]
