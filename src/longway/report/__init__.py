"""Plots, and the HTML page that shows what a run has learnt."""

from longway.report.page import write_report
from longway.report.plots import save_confusions, save_curves

__all__ = ["save_confusions", "save_curves", "write_report"]
