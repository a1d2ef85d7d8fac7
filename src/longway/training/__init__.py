"""One training loop, guidance, and run folders."""

from longway.settings import Settings, StreamSettings
from longway.training.run import Run
from longway.training.streaming import train_stream
from longway.training.sweeping import sweep
from longway.training.training import train

__all__ = ["Run", "Settings", "StreamSettings", "sweep", "train", "train_stream"]
