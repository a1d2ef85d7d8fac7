"""Settling what a model's concepts mean, from a few answers. `Run.ask` and `Run.answer` use it."""

from longway.teaching.outcome import Outcome
from longway.teaching.teacher import Teacher

__all__ = ["Outcome", "Teacher"]
