"""From a task and the name of an inference to its engine."""

from functools import partial
from typing import get_args

from longway.errors import LimitError, LongwayError, TaskError, suggest
from longway.knowledge import Knowledge
from longway.knowledge.compiler.sums import LongSum
from longway.knowledge.diagram import Graph
from longway.knowledge.exact.by_label import ByLabel
from longway.knowledge.exact.choosing import ExactForms, Independent
from longway.knowledge.exact.factoring import Factoring
from longway.knowledge.inference import Inference, require_exact
from longway.nn.reasoning.engines.base import Engine
from longway.nn.reasoning.engines.by_label import PerLabel
from longway.nn.reasoning.engines.compiled import AndOr, Layered
from longway.nn.reasoning.engines.factored import Factored
from longway.nn.reasoning.engines.sampled import Sampled
from longway.nn.reasoning.engines.sums import Convolved
from longway.nn.reasoning.layout import Layout


def engine_for(
    knowledge: Knowledge, layout: Layout, inference: Inference, *, kernel: bool, samples: int
) -> Engine:
    if inference not in (choices := get_args(Inference)):
        raise LongwayError(f"there is no inference {inference!r}. {suggest(inference, choices)}")
    if type(samples) is not int or samples < 1:
        raise LongwayError(f"samples must be a whole number from 1, not {samples!r}.")
    if inference == "exact":
        require_exact(knowledge)
        return exact_engine(layout, knowledge.exact, kernel=kernel)
    if inference == "sampled":
        return Sampled(layout, knowledge.forms, samples)
    try:
        factoring = knowledge.factoring
    except LimitError as error:
        raise LimitError(f'{error} inference="sampled" needs no compiling.') from None
    if any(part.shape.empty for part in factoring.parts):
        raise TaskError(f"{knowledge.source}: the rules contradict each other.")
    return Factored(layout, knowledge.forms, factoring, partial(exact_engine, kernel=kernel))


def exact_engine(layout: Layout, exact: ExactForms, *, kernel: bool) -> Engine:
    form = exact.form()
    if isinstance(form, Independent):
        factoring = Factoring(form.parts, [], layout.concepts)
        return Factored(layout, exact.forms, factoring, partial(exact_engine, kernel=kernel))
    if isinstance(form, LongSum):
        return Convolved(layout, form)
    if isinstance(form, ByLabel):
        return PerLabel(layout, exact, form, partial(layered, layout, exact, kernel=kernel))
    if isinstance(form, Graph) or form.empty:
        graph = form if isinstance(form, Graph) else Graph([[]])
        return AndOr(layout.narrowed({s: graph.positions(s) for s in layout.wide_slots}), graph)
    return layered(layout, exact, kernel=kernel)


def layered(layout: Layout, exact: ExactForms, *, kernel: bool, narrow: bool = True) -> Layered:
    """On the one diagram of all the rules. Raises `LimitError` if that is too large."""
    diagram = exact.forms.whole()
    if narrow:
        layout = layout.narrowed({slot: diagram.positions(slot) for slot in layout.wide_slots})
    source, deterministic = exact.forms.source, exact.deterministic
    return Layered(layout, diagram, source, deterministic=deterministic, kernel=kernel)
