"""Examining the predictions of a model that was trained anywhere."""

from longway.shortcuts.diagnosing.diagnosing import diagnose
from longway.shortcuts.diagnosing.result import Diagnosis

__all__ = ["Diagnosis", "diagnose"]
