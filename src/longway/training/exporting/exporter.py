"""Exporting: refuse what cannot work, trace, write, and compare the file with the model."""

import copy
import io
import logging
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from longway import files
from longway.data.inputs.modalities.base import InputFormat
from longway.errors import DataError, LongwayError, listing
from longway.nn import Model
from longway.nn.model import evaluating
from longway.nn.reasoning.diagrams.launching import without_kernel
from longway.progress import Progress
from longway.training.exporting.checking import BATCH_SIZES, largest_difference
from longway.training.exporting.engines import INSTEAD, require_plain_tensors, with_labels_open
from longway.training.exporting.serving import Serving
from longway.training.exporting.signature import Exported, Signature
from longway.training.exporting.tracing import Predict, Program, traced, write_pt2
from longway.training.scoring.rivals import Doubt

Writer = Callable[[Program, Signature, Path], Predict]

_STAGE, _STEPS = "exporting", 3
_ONNX_PACKAGES = ("onnx", "onnxruntime", "onnxscript")


def writer_for(path: Path, *, overwrite: bool) -> Writer:
    """By the suffix of `path`, which must be free."""
    if (suffix := path.suffix.lower()) not in (".pt2", ".onnx"):
        raise LongwayError(f"{path}: the name must end in .pt2, for torch.export, or in .onnx.")
    if path.is_dir():
        raise DataError(f"{path}: cannot be written: it is a folder.")
    if path.exists() and not overwrite:
        raise DataError(f"{path} exists. Choose another name, or pass --overwrite.")
    if suffix == ".pt2":
        return write_pt2
    if missing := [name for name in _ONNX_PACKAGES if find_spec(name) is None]:
        raise LongwayError(
            f'{path}: ONNX needs {listing(missing)}: pip install "longway[onnx]". A .pt2 file '
            "needs no extra."
        )
    from longway.training.exporting.onnx_files import write_onnx

    return write_onnx


def export(
    model: Model,
    formats: Mapping[str, InputFormat],
    doubt: Doubt,
    path: Path,
    write: Writer,
    *,
    probabilities: bool,
    cautions: list[str],
    progress: Progress,
) -> Exported:
    """Any `LongwayError` but a `DataError` has the cause alone, for the caller to name the run."""
    require_plain_tensors(model)
    if model.perception.order.device.type != "cpu":
        model = copy.deepcopy(model).cpu()
    with evaluating(model), torch.no_grad(), without_kernel():
        serving = Serving(model, formats, doubt, probabilities=probabilities)
        signature = Signature(
            versions={name: metadata.version(name) for name in ("longway", "torch")},
            inputs=serving.inputs,
            outputs=serving.outputs,
            readings=doubt.rivals.findings,
            warnings=[*doubt.rivals.warnings, *cautions],
        )
        with files.replacing(path) as scratch:
            scratch.touch()  # a place that cannot be written is refused before the slow work
            progress(_STAGE, 0, _STEPS)
            with _quietly(), _explaining(_untraceable), with_labels_open(model):
                program = traced(serving)
            progress(_STAGE, 1, _STEPS)
            with _quietly(), _explaining(_untranslatable if path.suffix != ".pt2" else _cause):
                exported = write(program, signature, scratch)
            progress(_STAGE, 2, _STEPS)
            with _quietly(), _explaining(lambda error: f"the file fails: {_cause(error)}"):
                difference = largest_difference(serving, exported)
            progress(_STAGE, 3, _STEPS)
    return Exported(path, signature, BATCH_SIZES, difference)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn, log and print whole graphs, about nothing that a user can change."""
    before, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _explaining(explain: Callable[[Exception], str]) -> Iterator[None]:
    """The exporters' errors have no common class, and a user's module may raise anything."""
    try:
        yield
    except (LongwayError, OSError):
        raise
    except Exception as error:
        raise LongwayError(explain(error)) from error


def _cause(error: BaseException) -> str:
    """The first line of the error that began it all."""
    while error.__cause__ is not None:
        error = error.__cause__
    first, *_ = str(error).strip().splitlines() or [type(error).__name__]
    return f"{first[:300].rstrip('. ')}."


def _untraceable(error: Exception) -> str:
    return (
        f"torch.export cannot trace {_innermost_module(error)}: {_cause(error)} Your own modules "
        f"must be tensor operations, with no branch on a value and no NumPy. {INSTEAD}."
    )


def _innermost_module(error: Exception) -> str:
    """Where it failed, leaving out torch's own layers."""
    place = "it"
    for frame, line in traceback.walk_tb(error.__traceback__):
        owner = frame.f_locals.get("self")
        if isinstance(owner, nn.Module) and not frame.f_globals["__name__"].startswith("torch."):
            place = f"{type(owner).__name__} ({Path(frame.f_code.co_filename).name}, line {line})"
    return place


def _untranslatable(error: Exception) -> str:
    return f"it traces, but not all of it runs in ONNX: {_cause(error)} Export a .pt2 file instead."
