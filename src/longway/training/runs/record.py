"""What a run folder's `run.json` holds."""

import functools
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any, Self

from pydantic import BaseModel, Field, field_serializer, model_validator

from longway.data.examples import Examples
from longway.data.inputs.modalities import StoredFormat
from longway.settings import Settings, StreamSettings
from longway.training.fitting.components import Components
from longway.training.fitting.guidance.trials import Trial
from longway.training.scoring.streams import StreamRecord

FORMAT_VERSION = 2
READABLE_FORMATS = (1, 2)


def _versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("longway", "torch", "numpy")}
    return {"python": platform.python_version(), **packages}


class Record(BaseModel):
    """Everything about a run but its task, weights and evaluation."""

    format: int = FORMAT_VERSION
    """The one in which it was read. It is always written in the latest."""
    finished: bool = False
    versions: dict[str, str] = Field(default_factory=_versions)
    settings: dict[str, Any]
    inputs: dict[str, StoredFormat] = Field(min_length=1)
    encoder: str | None = None
    """A description of the user's own networks, if the run has any. It is never imported."""
    own: dict[str, str] = {}
    """The same for their `predictor`, `strategy`, `optimizer` and `terms`."""
    data: str = ""
    fingerprint: str = ""
    """A digest of what it was trained on. If it has a `+`, a support may be among that."""
    trials: list[Trial] = []
    history: list[dict[str, float]] = []
    """For each `epoch`, the mean `loss`, and any accuracies on the validation rows."""
    metrics: dict[str, dict[str, float]] = {}
    warnings: list[str] = []
    stream: StreamRecord | None = None

    @field_serializer("format")
    def _latest(self, _: int) -> int:
        return FORMAT_VERSION

    @model_validator(mode="after")
    def _hangs_together(self) -> Self:
        settings_of(self)
        if not all("epoch" in entry for entry in self.history):
            raise ValueError("an entry of the history has no epoch")
        if (stream := self.stream) is not None:
            counts = {len(stream.rules), len(stream.fingerprints), max(0, len(stream.scores) - 1)}
            if counts != {len(stream.tasks)} or (self.finished and not stream.tasks):
                raise ValueError("the stream lacks some of its tasks, rules or scores")
        return self


def settings_of(record: Record) -> Settings:
    return (StreamSettings if record.stream else Settings).checked(**record.settings)


def new_record(examples: Examples, settings: Settings, components: Components) -> Record:
    encoder = None
    if (encoders := components.encoders) is not None:
        named = encoders if hasattr(encoders, "__qualname__") else type(encoders)
        encoder = f"{named.__module__}:{named.__qualname__}"
    return Record(
        settings=settings.model_dump(mode="json"),
        inputs=examples.modalities,  # type: ignore[arg-type]
        encoder=encoder,
        own=describe(components),
        data=examples.source,
        warnings=components.warnings(settings),
        stream=StreamRecord() if isinstance(settings, StreamSettings) else None,
    )


def describe(components: Components) -> dict[str, str]:
    """What `Record.own` holds."""
    own = {name: getattr(components, name) for name in ("predictor", "strategy", "optimizer")}
    described = {name: _name(thing) for name, thing in own.items() if thing is not None}
    if terms := components.terms:
        names = terms if isinstance(terms, Mapping) else map(_name, terms)
        described["terms"] = ", ".join(map(str, names))
    return described


def _name(thing: object) -> str:
    if isinstance(thing, functools.partial):
        plain = [
            f"{k}={v}" for k, v in sorted(thing.keywords.items()) if isinstance(v, int | float)
        ]
        return f"{_name(thing.func)}({', '.join(plain)})"
    return getattr(thing, "__name__", type(thing).__name__)


def difference(stored: Record, settings: Settings, own: Mapping[str, str]) -> str | None:
    """Something with which `stored` began and that has changed. The device may."""
    asked = settings.model_dump(mode="json")
    for name, value in settings_of(stored).model_dump(mode="json").items():
        if name != "device" and asked.get(name) != value:
            return f"{name} = {value!r}"
    for name in {**stored.own, **own}:
        if name not in stored.own:
            return f"no {name} of your own"
        if stored.own[name] != own.get(name):
            return f"your own {name} {stored.own[name]}"
    return None
