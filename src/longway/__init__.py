"""Neuro-symbolic models whose concepts mean what they should.

State the rules once as `Knowledge`, `train` with exact reasoning, and settle what the concepts mean
with `Run.ask` and `Run.answer`. `audit` counts reasoning shortcuts, `plan` finds the cheapest fix,
and `diagnose` examines a model from elsewhere. Each part is imported on first use.
"""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

from longway.errors import LongwayError

if TYPE_CHECKING:
    from longway import continual, data, metrics, nn, report, shortcuts, teaching, training
    from longway.knowledge import Knowledge
    from longway.shortcuts import audit, diagnose, plan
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
_HOMES = {
    "Knowledge": "knowledge",
    "audit": "shortcuts",
    "diagnose": "shortcuts",
    "plan": "shortcuts",
    "Run": "training",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("longway")
    if name in _HOMES:
        return getattr(importlib.import_module(f"longway.{_HOMES[name]}"), name)
    if name.isalpha() and importlib.util.find_spec(f"longway.{name}"):
        return importlib.import_module(f"longway.{name}")
    raise AttributeError(f"module 'longway' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
