"""`data fetch` and `data render`."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

import longway as lw
from longway.cli.common import progress_bars

data = typer.Typer(help="Get data sets.", no_args_is_help=True, rich_markup_mode=None)


@data.command()
def fetch(
    name: Annotated[Literal["mnist"], typer.Argument(help="The data set.")],
    url: Annotated[
        str | None, typer.Option(help="A mirror: the folder that holds the .gz files.")
    ] = None,
) -> None:
    """Download a data set into the cache, and verify its checksums."""
    folder = lw.data.fetch_mnist(url=url) if url else lw.data.fetch_mnist()
    print(f"{name} is in {folder}.")


@data.command()
def render(name: Annotated[Literal["cle4evr"], typer.Argument(help="The data set.")]) -> None:
    """Render a data set into the cache. If it is stopped, it goes on from there."""
    with progress_bars() as progress:
        folder = lw.data.render_cle4evr(progress=progress)
    print(f"{name} is in {folder}.")
