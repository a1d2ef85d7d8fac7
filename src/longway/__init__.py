"""Neuro-symbolic models whose concepts mean what they should.

State the rules once as `Knowledge`, `train` with exact reasoning, and settle what the concepts mean
with `Run.ask` and `Run.answer`. `audit` counts reasoning shortcuts, `plan` finds the cheapest fix,
and `diagnose` examines a model from elsewhere. Whatever needs torch is imported on first use.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from longway import metrics, shortcuts
from longway.errors import LongwayError
from longway.knowledge import Knowledge
from longway.shortcuts import audit, diagnose, plan

if TYPE_CHECKING:
    from longway import continual, data, nn, report, teaching, training
    from longway.training import Run, train

__version__: str
__all__ = [
    "Knowledge",
    "LongwayError",
    "Run",
    "audit",
    "continual",
    "data",
    "diagnose",
    "metrics",
    "nn",
    "plan",
    "report",
    "shortcuts",
    "teaching",
    "train",
    "training",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("longway")
    if name in ("Run", "train"):
        return getattr(importlib.import_module("longway.training"), name)
    if name in __all__:
        return importlib.import_module(f"longway.{name}")
    raise AttributeError(f"module 'longway' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
