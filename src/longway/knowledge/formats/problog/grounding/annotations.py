"""What stands before `::`: a probability, a learnable one, or a network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from problog.logic import Term, Var

from longway.knowledge.formats.problog.grounding.builtins import evaluate
from longway.knowledge.formats.problog.grounding.terms import (
    Numbering,
    elements,
    substituted,
    variables_in,
)
from longway.knowledge.formats.problog.grounding.tracker import Place, Tracker, brief

_TOLERANCE = 1e-9
"""How far the sum of a disjunction may pass 1, as in ProbLog."""
_ROUNDING = 1e-12
_NEURAL_FORMS = "Write nn(net, [X], Y, [0, 1, 2]) :: digit(X, Y), or nn(net, [X]) :: even(X)."


@dataclass(frozen=True)
class Network:
    name: Term
    inputs: list[Term]
    outputs: list[Term] | None
    """None for a neural fact."""


@dataclass(frozen=True, eq=False)
class Disjunction:
    """A statement that chooses at most one of its heads. A probabilistic fact has one head."""

    kind: Literal["fixed", "learnt", "neural"]
    heads: list[Term]
    has_body: bool
    place: Place
    annotations: list[Term]
    network: Network | None = None

    @property
    def variables(self) -> list[str]:
        """Those whose values tell one grounding's name and probabilities."""
        if self.network:
            return variables_in(*self.network.inputs)
        learnt = self.kind == "learnt"
        parts = [part for a in self.annotations for part in (_parameter(a) if learnt else [a])]
        return [name for name in variables_in(*self.heads, *parts) if name != "_"]

    def parameter(self, values: dict[str, Term]) -> tuple[Term, ...]:
        """What tells learnt groundings apart: those with the same are tied."""
        return tuple(substituted(part, values) for a in self.annotations for part in _parameter(a))

    def probabilities(self, values: dict[str, Term], tracker: Tracker) -> list[float]:
        """That of each head, and then that of no head, unless it is 0."""
        learnt = self.kind == "learnt"
        written = [a.args[0] if learnt else a for a in self.annotations]
        stated = [
            None if learnt and isinstance(p, Var) else _probability(substituted(p, values), tracker)
            for p in written
        ]
        left = 1 - sum(p for p in stated if p is not None)
        if left < -_TOLERANCE:
            raise tracker.error(f"these probabilities sum to {1 - left:.10g}, which is over 1.")
        shares = max(1, stated.count(None)) if stated[1:] else 2
        found = [left / shares if p is None else p for p in stated]
        if not found[1:] or 1 - sum(found) > _ROUNDING:
            found.append(max(0.0, 1 - sum(found)))
        if learnt and min(found) <= _ROUNDING:
            raise tracker.error("a probability cannot be learnt from a start of 0 or 1. Use t(_).")
        return [float(f"{p / sum(found):.15g}") for p in found]


def _parameter(annotation: Term) -> Sequence[Term]:
    """The parts of `t(Start, ...)` that tell its parameters apart. A variable is no start."""
    parts: Sequence[Term] = annotation.args
    return parts[1:] if isinstance(parts[0], Var) else parts


def _probability(expression: Term, tracker: Tracker) -> float:
    if not expression.is_ground():
        raise tracker.error(f"the probability {brief(expression)} has a variable with no value.")
    value = evaluate(expression, tracker)
    if not 0 <= value <= 1:
        raise tracker.error(f"the probability {brief(expression)} is not between 0 and 1.")
    return value


def read_disjunction(heads: list[Term], body: Term | None, tracker: Tracker) -> Disjunction:
    """The choice that a statement with annotated heads makes."""
    annotations = [head.probability for head in heads]
    if any(annotation is None for annotation in annotations):
        raise tracker.error("each head of a disjunction needs a probability, as in 0.3::a; 0.7::b.")
    numbering = Numbering()
    heads = [head.with_probability().apply(numbering) for head in heads]
    common = body is not None, tracker.at, annotations
    if any(annotation.functor == "nn" for annotation in annotations):
        if heads[1:]:
            raise tracker.error(f"a network has one head. {_NEURAL_FORMS}")
        network, heads = _network(annotations[0], heads[0], body, tracker)
        return Disjunction("neural", heads, *common, network)
    learnt = {annotation.functor == "t" and annotation.arity > 0 for annotation in annotations}
    if len(learnt) > 1:
        raise tracker.error(
            "a disjunction cannot mix fixed and learnable probabilities. Write t(...) for all "
            "heads or for none, or choose in two steps."
        )
    return Disjunction("learnt" if learnt.pop() else "fixed", heads, *common)


def _network(
    annotation: Term, head: Term, body: Term | None, tracker: Tracker
) -> tuple[Network, list[Term]]:
    """The network, and a head for each of its outputs."""
    if annotation.arity == 3:
        raise tracker.error(f"a network with no list of outputs gives a tensor. {_NEURAL_FORMS}")
    inputs = elements(annotation.args[1]) if annotation.arity in (2, 4) else None
    if not inputs or type(name := annotation.args[0]) is not Term or name.args:
        raise tracker.error(f"a network needs a name and a list of inputs. {_NEURAL_FORMS}")
    if unbound := {*variables_in(*inputs)} - ({*variables_in(head, body)} - {"_"}):
        raise tracker.error(f"nothing gives the input {min(unbound)} a value. {_NEURAL_FORMS}")
    if annotation.arity == 2:
        return Network(name, inputs, None), [head]
    output, listed = annotation.args[2:]
    free = {*variables_in(head)} - {"_", *variables_in(*inputs, body)}
    if not isinstance(output, Var) or output.name not in free:
        raise tracker.error(f"the output must be a variable of the head alone. {_NEURAL_FORMS}")
    outputs = elements(listed)
    if not outputs or not listed.is_ground():
        raise tracker.error(f"a network needs a list of the values that it gives. {_NEURAL_FORMS}")
    if len({str(value).strip("'") for value in outputs}) < len(outputs):
        raise tracker.error(f"the network {brief(name)} lists a value twice.")
    return Network(name, inputs, outputs), [substituted(head, {output.name: v}) for v in outputs]
