"""`export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from longway.cli.common import EncoderName, FunctionName, Json, emit, progress_bars
from longway.cli.runs import OtherTask, RunPath, check_out, load


def export(
    run: RunPath,
    out: Annotated[
        Path,
        typer.Option(metavar="FILE", help="A .pt2 file for torch.export, or an .onnx file."),
    ],
    task: OtherTask = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add an output with each value's probability.")
    ] = False,
    encoder: EncoderName = None,
    function: FunctionName = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace FILE, once the new one has been checked.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write the model as one file that predicts without longway."""
    check_out(out, [encoder, function], task)
    loaded = load(run, encoder, function, "cpu", None)
    with progress_bars() as loaded.progress:
        exported = loaded.export(out, task=task, probabilities=probabilities, overwrite=overwrite)
    emit(as_json, exported.to_json(), exported)
