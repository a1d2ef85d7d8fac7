"""Fine-tuning, and the upper bound that it becomes with all data at once."""

from longway.continual.strategy import Strategy


class Naive(Strategy):
    """The current batch's loss alone."""


class Offline(Naive):
    """The upper bound: give it the rows of all tasks together, as one task."""
