"""What an exported file says of itself: its inputs and outputs, for people and for programs."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel

from longway.errors import listing
from longway.knowledge.variables import Variable, show
from longway.text import Readable, section, wrapped

KEY = "longway.json"
"""Under which a file holds its `Signature`: in ONNX's metadata, or among a pt2's extra files."""
_SHOWN = 30


class Column(BaseModel):
    """One feature column. It holds numbers, unless it has `categories`."""

    name: str
    categories: list[str] | None = None
    boolean: bool | None = None

    def __str__(self) -> str:
        if self.categories is None:
            return f"{self.name}: {'1 for true, 0 for false' if self.boolean else 'a number'}"
        return f"{self.name}: {_numbered(self.categories)}"


class Port(BaseModel):
    """One tensor that goes in or comes out. A field that does not apply to its kind is None."""

    name: str
    kind: str
    dtype: str
    shape: list[int | str]
    """An axis that may have any length has a name."""
    description: str
    cells: list[str] | None = None
    """What a data table calls each element of a row, in row-major order."""
    length: str | None = None
    """For an array whose length varies, the input or output that holds that length."""
    values: list[str] | None = None
    """The value that each position stands for."""
    columns: list[Column] | None = None
    window: tuple[float, float] | None = None
    rate: int | None = None
    pattern: str | None = None

    def lines(self) -> list[str]:
        columns, details = self.columns or [], [self.description]
        if all(column == Column(name=column.name) for column in columns):
            details += [listing([column.name for column in columns], _SHOWN)] if columns else []
        else:
            details += map(str, columns[:_SHOWN])
            if len(columns) > _SHOWN:
                details.append(f"and {len(columns) - _SHOWN:,} more columns")
        if self.values is not None:
            details.append(_numbered(self.values))
        head = f"{self.name}: {self.dtype} ({', '.join(map(str, self.shape))})"
        return [head, *(textwrap.indent(detail, "  ") for detail in wrapped(details))]


class Signature(BaseModel):
    format: Literal[1] = 1
    versions: dict[str, str]
    inputs: list[Port]
    outputs: list[Port]
    readings: list[str]
    """What the run says of its rival readings."""
    warnings: list[str]

    def stored(self) -> str:
        return self.model_dump_json(exclude_none=True)


@dataclass(frozen=True, repr=False)
class Exported(Readable):
    """What `Run.export` has written.

    Attributes:
        signature: the file's inputs and outputs, as it holds them itself.
        batch_sizes: those at which the file was loaded and compared with the model.
        difference: the largest that this found between their probabilities.
    """

    path: Path
    signature: Signature
    batch_sizes: tuple[int, ...]
    difference: float

    def to_json(self) -> dict[str, Any]:
        checked = {"batch_sizes": list(self.batch_sizes), "difference": self.difference}
        stored = self.signature.model_dump(mode="json", exclude_none=True)
        return {"out": str(self.path), "checked": checked, **stored}

    def __str__(self) -> str:
        signature = self.signature
        *sizes, last = self.batch_sizes
        check = (
            f"It matches the model on random batches of {listing(sizes)} and {last} rows: "
            f"probabilities differ by at most {self.difference:.2g}."
        )
        return "\n".join(
            [
                f"Wrote {self.path}.",
                *wrapped([check, f"It holds all that follows in full, as JSON under {KEY!r}."]),
                *section("Inputs", [line for port in signature.inputs for line in port.lines()]),
                *section("Outputs", [line for port in signature.outputs for line in port.lines()]),
                *section("Readings", wrapped(signature.readings)),
                *section("Warnings", wrapped(signature.warnings)),
            ]
        )


def dtype_of(variable: Variable) -> torch.dtype:
    return {"bool": torch.bool, "fraction": torch.float64}.get(variable.domain.kind, torch.int64)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def values_port(variable: Variable, cells: list[str]) -> Port:
    """For the values of a given, a concept or a label."""
    domain, role = variable.domain, variable.role
    is_named = domain.kind == "name"
    text = f"The position of the {role}'s value." if is_named else f"The {role}'s value: {domain}."
    if variable.length:
        text += f" The array ends after {variable.length} elements."
    return Port(
        name=variable.name,
        kind=role,
        dtype=name_of(dtype_of(variable)),
        shape=["batch", *variable.shape],
        description=text,
        cells=cells,
        length=variable.length,
        values=[*map(show, domain.values)] if is_named else None,
    )


def _numbered(names: list[str]) -> str:
    return listing([f"{position}={name!r}" for position, name in enumerate(names)], _SHOWN)
