"""Which ways of inference a fixed graph can hold."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from longway.errors import LimitError, LongwayError
from longway.nn import Model
from longway.nn.predictors.by_rules import ByRules
from longway.nn.reasoning.engines.base import Engine
from longway.nn.reasoning.engines.by_label import PerLabel
from longway.nn.reasoning.engines.factored import Factored
from longway.nn.reasoning.engines.sampled import Sampled
from longway.nn.reasoning.engines.sums import Convolved

INSTEAD = "Serve it with `longway predict` or `Run.predict` instead"
_LONGEST_SUM = 2048


def require_plain_tensors(model: Model) -> None:
    """Refuse the inference that runs a solver, a compiler or Python for each batch."""
    if not isinstance(model.predictor, ByRules):
        return
    reasoner = model.predictor.reasoner
    for engine in reasoner.engine.modules():
        if isinstance(engine, Sampled):
            cause = "its inference is sampled, which runs the rules on random draws"
        elif isinstance(engine, Factored) and not engine.exact:
            cause = "its inference is factored, which needs a solver to find valid concepts"
        elif isinstance(engine, PerLabel):
            cause = "its rules are compiled anew for each row's labels and givens"
        elif isinstance(engine, Convolved) and not _is_affordable(engine, reasoner.engine):
            cause = (
                f"it has a sum of {engine.length:,} values, some of which the rules or the other "
                f"labels exclude. Past {_LONGEST_SUM:,}, its method must adapt to each row"
            )
        else:
            continue
        raise LongwayError(
            f"{cause}, and no fixed graph can do that. {INSTEAD}, or export its concepts under "
            "smaller rules, with --task."
        )


def _is_affordable(engine: Convolved, whole: Engine) -> bool:
    """Unless its terms stay independent, a traced sum is convolved directly, at a square cost."""
    return engine.length <= _LONGEST_SUM or (engine.is_total and _leaves_labels_open(whole))


def _leaves_labels_open(engine: Engine) -> bool:
    """The mode of several labels fixes all but one in turn, unless there are too many to try."""
    if len(engine.layout.labels) <= 1:
        return True
    try:
        engine.label_options()
    except LimitError:
        return True
    return False


@contextmanager
def with_labels_open(model: Model) -> Iterator[None]:
    with ExitStack() as stack:
        if isinstance(model.predictor, ByRules):
            engine = model.predictor.reasoner.engine
            sums = [own for own in engine.modules() if isinstance(own, Convolved)]
            if sums and _leaves_labels_open(engine):
                for own in sums:
                    stack.enter_context(own.with_labels_open())
        yield
