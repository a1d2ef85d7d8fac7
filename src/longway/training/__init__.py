"""One training loop, guidance, and run folders."""

from longway.settings import Settings, StreamSettings
from longway.training.runs.continual import train_stream
from longway.training.runs.run import Run
from longway.training.runs.training import train
from longway.training.sweeps.grids import sweep

__all__ = ["Run", "Settings", "StreamSettings", "sweep", "train", "train_stream"]
