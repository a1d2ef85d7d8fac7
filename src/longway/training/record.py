"""What a run folder's `run.json` holds."""

from __future__ import annotations

import platform
from importlib import metadata
from typing import Any

from pydantic import BaseModel, Field

from longway.data.examples import InputFormat

FORMAT_VERSION = 1


class Trial(BaseModel):
    """One restart of guided training."""

    label_loss: float
    frequency_loss: float
    """How far the predicted frequencies are from the expected ones. Merged values raise it."""
    annotations: float | None
    """The share of annotated inputs that it predicts as annotated."""
    neighbours: float | None
    """The same for the inputs that look most like them."""

    @property
    def agreement(self) -> float:
        shares = [share for share in (self.annotations, self.neighbours) if share is not None]
        return sum(shares) / len(shares) if shares else 1.0

    @property
    def score(self) -> float:
        """Lower is better."""
        return self.label_loss + self.frequency_loss + 1 - self.agreement


def _versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("longway", "torch", "numpy")}
    return {"python": platform.python_version(), **packages}


class Record(BaseModel):
    """Everything about a run but its task, weights and evaluation."""

    format: int = FORMAT_VERSION
    finished: bool = False
    versions: dict[str, str] = Field(default_factory=_versions)
    settings: dict[str, Any]
    inputs: dict[str, InputFormat]
    encoder: str | None = None
    """A description of the user's own networks, if the run has any. It is never imported."""
    data: str = ""
    fingerprint: str = ""
    trials: list[Trial] = []
    history: list[dict[str, float]] = []
    metrics: dict[str, dict[str, float]] = {}
    warnings: list[str] = []
