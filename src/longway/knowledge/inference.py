"""Which inference a task needs, and what that costs."""

from typing import Literal, NamedTuple

from longway.errors import LimitError
from longway.knowledge.task import Knowledge

Inference = Literal["exact", "factored", "sampled"]
SAMPLES = 256


class Need(NamedTuple):
    inference: Inference
    cost: str
    """In words."""
    edges: int | None
    """The multiplications for one row, where that is a fixed number."""


def require_exact(knowledge: Knowledge) -> None:
    """Raise an error that names the other kinds of inference, or the rules that cannot hold."""
    if knowledge.function is not None:
        _ = knowledge.forms.lister  # which says so, if the function was not passed
    try:
        knowledge.require_models()
    except LimitError as error:
        sampled = 'inference="sampled" (--inference sampled), which runs it on samples'
        factored = 'inference="factored" (--inference factored), the product over its parts, or '
        options = factored + sampled if knowledge.forms.readable else sampled
        raise LimitError(f"{error} To train on this task as it is, pass {options}.") from None


def needed(knowledge: Knowledge) -> Need:
    """The first of the three that can work on the task."""
    try:
        form = knowledge.exact.form()
        return Need("exact", form.description, getattr(form, "edges", None))
    except LimitError:
        pass
    try:
        factoring = knowledge.factoring
        return Need("factored", factoring.description, factoring.edges)
    except LimitError:
        run = "runs of the rules" if knowledge.forms.readable else "calls of the function"
        return Need("sampled", f"{SAMPLES} {run} for each row, unless you set samples", None)
