"""Figures. None uses pyplot, so nothing here touches Matplotlib's global state."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from longway import files

_TEXT: dict[str, Any] = {"parse_math": False}  # a user's $ is a dollar sign


def heat_map(
    axes: Axes, shares: Any, rows: Sequence[str], columns: Sequence[str], title: str
) -> None:
    """A matrix of shares in 0..1, with per cents in the cells if they fit."""
    shares = np.asarray(shares, float)
    axes.imshow(shares, vmin=0, vmax=1, cmap="Blues")
    size = 9 if max(shares.shape) <= 12 else 7 if max(shares.shape) <= 24 else 5
    turn = 90 if max(map(len, columns)) > 3 else 0
    axes.set_xticks(
        range(len(columns)), [c[:22] for c in columns], rotation=turn, fontsize=size, **_TEXT
    )
    axes.set_yticks(range(len(rows)), [r[:22] for r in rows], fontsize=size, **_TEXT)
    axes.set_title(title[:60], fontsize=11, **_TEXT)
    if max(shares.shape) > 24:
        return
    for row, column in np.argwhere(shares >= 0.015):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(
            column,
            row,
            f"{100 * shares[row, column]:.0f}",
            ha="center",
            va="center",
            color=colour,
            fontsize=size - 1,
        )


def confusion_figure(
    matrices: Mapping[str, Any], values: Sequence[str], *, across: int = 4
) -> Figure:
    """Confusion matrices side by side, each row as per cents of its true value."""
    across = min(across, len(matrices))
    down = -(-len(matrices) // across)
    figure = Figure(figsize=(4.4 * across, 4.3 * down), layout="constrained")
    for index, (title, counts) in enumerate(matrices.items(), 1):
        axes, counts = figure.add_subplot(down, across, index), np.asarray(counts)
        heat_map(
            axes, counts / counts.sum(axis=1, keepdims=True).clip(min=1), values, values, title
        )
        axes.set(xlabel="predicted", ylabel="true")
    return figure


def line_figure(
    panels: Mapping[str, Mapping[str, Sequence[tuple[float, float]]]], x_label: str
) -> Figure:
    """For each panel's title, named series of points."""
    figure = Figure(figsize=(4.4 * len(panels), 3.2), layout="constrained")
    for index, (title, series) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), index)
        for name, points in series.items():
            axes.plot(
                *zip(*points, strict=True), marker="." if len(points) < 40 else "", label=name
            )
        axes.set(title=title, xlabel=x_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    return figure


def _png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(stream, format="png", dpi=120, metadata={"Software": None})
    return stream.getvalue()


def save_figure(figure: Figure, path: files.StrPath) -> None:
    with files.replacing(path) as scratch:
        scratch.write_bytes(_png(figure))


def embedded(figure: Figure) -> str:
    return base64.b64encode(_png(figure)).decode()


def save_confusions(
    matrices: Mapping[str, Any], values: Sequence[object], path: files.StrPath
) -> None:
    """Write a PNG of confusion matrices, by title, whose rows and columns follow `values`."""
    save_figure(confusion_figure(matrices, [str(value) for value in values]), path)


def save_curves(
    panels: Mapping[str, Mapping[str, Sequence[tuple[float, float]]]],
    x_label: str,
    path: files.StrPath,
) -> None:
    """Write a PNG with a panel for each title, and in it a line for each named series of points."""
    save_figure(line_figure(panels, x_label), path)
