"""`explain`."""

from __future__ import annotations

from typing import Annotated

import typer

from longway.cli.common import EncoderName, FunctionName, Json, emit
from longway.cli.runs import Backbone, Device, Intervene, OtherTask, RunPath, Table, load
from longway.explaining.searches import DEFAULT_SECONDS


def explain(
    run: RunPath,
    data: Table,
    row: Annotated[
        int,
        typer.Option(
            metavar="N", help="As a spreadsheet numbers it: under the header, 2 is first."
        ),
    ],
    intervene: Intervene = False,
    task: OtherTask = None,
    alternatives: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many other concept vectors to show.")
    ] = 3,
    time_limit: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="For the searches, which then report what is known."),
    ] = DEFAULT_SECONDS,
    encoder: EncoderName = None,
    function: FunctionName = None,
    device: Device = "cpu",
    backbone: Backbone = None,
    as_json: Json = False,
) -> None:
    """Show which concepts force one row's label, and the nearest change that would alter it."""
    result = load(run, encoder, function, device, backbone).explain(
        data, row, task=task, intervene=intervene, alternatives=alternatives, time_limit=time_limit
    )
    emit(as_json, result.to_json(), result)
