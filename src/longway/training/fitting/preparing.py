"""From the user's data to the rows that training uses."""

from __future__ import annotations

import hashlib

import numpy as np

from longway.data.examples import Examples, InputFormat
from longway.errors import DataError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN
from longway.nn.encoders.perception import Encoders
from longway.settings import Settings
from longway.shortcuts.problem.support import Support
from longway.tables.consistency import sift
from longway.tables.opening import TableLike, open_table
from longway.training.runs.record import Record

_ADVICE = "pass --contradictions drop to leave them out, or --contradictions noise to model them"


def prepare(examples: Examples, settings: Settings) -> tuple[Examples, list[str]]:
    """The rows and annotations that the settings keep, and warnings about the others."""
    training, knowledge = examples.splits == 0, examples.knowledge
    if not training.any():
        raise DataError(f"{examples.source}: no row has the split 'train'.")
    strict = settings.contradictions == "refuse"
    allowed, messages = sift(
        knowledge, examples.values, examples.source, examples.lines.tolist(), strict, _ADVICE
    )
    warnings = []
    if wrong := int((training & ~allowed).sum()):
        if wrong == training.sum():
            raise DataError(f"every training row contradicts the rules. {messages[0]}")
        fate = (
            "were left out" if settings.contradictions == "drop" else "are modelled as label noise"
        )
        warnings.append(
            f"{wrong:,} training row(s) contradict the rules, and {fate}. {messages[0]}"
        )
        examples = (
            examples.rows(allowed | ~training) if settings.contradictions == "drop" else examples
        )
    rate = settings.supervision if settings.concept_weight else 0
    examples = examples.keep_annotations(settings.supervise, rate=rate, seed=settings.seed)
    if knowledge.labels and (examples.split("train").values == UNKNOWN).all():
        raise DataError(f"{examples.source}: no training row has a label or an annotation.")
    return examples, warnings


def new_record(
    examples: Examples,
    settings: Settings,
    encoders: Encoders,
    support: Support | None,
    extra: bytes = b"",
) -> Record:
    """`extra` is anything else that a resumed run must have in common with this one."""
    formats = {
        name: examples.formats.get(name) or InputFormat(kind="tensor", shape=shape)
        for name, shape in examples.shapes.items()
    }
    fingerprint = examples.fingerprint()
    if support is not None or extra:
        rows = np.zeros(0) if support is None or support.rows is None else support.rows
        fingerprint += f"+{hashlib.sha256(rows.tobytes() + extra).hexdigest()[:16]}"
    described = None
    if encoders is not None:
        named = encoders if hasattr(encoders, "__qualname__") else type(encoders)
        described = f"{named.__module__}:{named.__qualname__}"
    return Record(
        settings=settings.model_dump(mode="json"),
        inputs=formats,
        encoder=described,
        data=examples.source,
        fingerprint=fingerprint,
    )


def read_support(
    knowledge: Knowledge, support: TableLike | None, settings: Settings
) -> Support | None:
    if support is None:
        return None
    table = open_table(knowledge, support, "the support")
    return Support.read(
        knowledge, table, "refuse" if settings.contradictions == "refuse" else "drop"
    )
