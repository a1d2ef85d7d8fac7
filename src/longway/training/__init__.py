"""One training loop, guidance, and run folders."""

from longway.settings import Settings
from longway.training.run import Run
from longway.training.sweeping import sweep
from longway.training.training import train

__all__ = ["Run", "Settings", "sweep", "train"]
