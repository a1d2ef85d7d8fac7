"""Task files, the rule language, DIMACS, and compiling them to a decision diagram."""

from longway.knowledge.task import Knowledge

__all__ = ["Knowledge"]
