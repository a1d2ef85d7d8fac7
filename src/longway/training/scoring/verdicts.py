"""What the audit says of a run: of its training rows, and of the way they were trained on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel

from longway.data.examples import Examples
from longway.knowledge.extractors import Architecture
from longway.nn import Reasoner
from longway.nn.predictors import LogicTensorNetwork, Predictor, SemanticLoss
from longway.settings import Settings
from longway.shortcuts import (
    Clock,
    OutOfReachError,
    OutOfTimeError,
    Problem,
    Support,
    audit_problem,
    of_encoders,
    pose,
)

_SECONDS, _SECONDS_TO_POSE = 10.0, 3.0
LEARNT_ONE = "this model has learnt a shortcut all the same"


class Verdict(BaseModel):
    status: Literal["clean", "conditional", "undecided", "shortcuts"]
    """Only a run stored by an earlier release can be `conditional`."""
    text: str
    assumptions: list[str]
    example: str = ""
    summary: list[str] = []
    """Large sets of shortcuts, in words."""
    untaught: list[str] | None = None
    unseen: bool = False
    """Whether some value does not occur in the support."""
    doubts: list[str] | None = None
    """Why it is undecided. None in a run stored by a release that did not look for any."""

    def doubted(self, doubt: str) -> Self:
        """The verdict, no longer clean if it was."""
        if self.status not in ("clean", "conditional"):
            return self
        text = f"Undecided: the audit found no shortcut, but {doubt}."
        changes = {"status": "undecided", "text": text, "doubts": [doubt]}
        return self.model_copy(update=changes, deep=True)


@dataclass(frozen=True)
class Method:
    """What the verdict needs to know of how a run was trained."""

    extractor: Architecture
    uses_rules: bool = True
    skips_rules: bool = False
    """Whether a row that lacks a label loses every rule that mentions it, as under `ltn`."""
    own: tuple[str, ...] = ()
    """The parts of the loss that are the user's own code."""
    approximate: bool = False

    @classmethod
    def of(cls, predictor: Predictor, settings: Settings, own: Collection[str] = ()) -> Self:
        weightless = isinstance(predictor, SemanticLoss) and not predictor.weight
        return cls(
            settings.extractor,
            uses_rules=predictor.uses_rules and settings.label_weight > 0 and not weightless,
            skips_rules=isinstance(predictor, LogicTensorNetwork),
            own=tuple(name for name in ("predictor", "strategy") if name in own),
            approximate=any(isinstance(m, Reasoner) and not m.exact for m in predictor.modules()),
        )


def audited(examples: Examples, support: Support | None, method: Method) -> tuple[Problem, Verdict]:
    """The audit of a run's training rows, with their annotations. Large rules get a short try."""
    knowledge = examples.knowledge
    is_large = knowledge.forms.at_hand is None
    bare = of_encoders(knowledge, support, method.extractor)
    if is_large and not method.uses_rules:
        return bare, _without_rules()
    if not knowledge.forms.readable:
        return bare, _undecided("a black-box function cannot be audited")
    try:
        with Clock(_SECONDS_TO_POSE if is_large else None).watching():
            rows = examples.split("train").values
            problem = pose(knowledge, {"support": support, "extractor": method.extractor}, rows)
    except OutOfTimeError:
        return bare, _undecided("the rules are too large for a quick audit. Try longway audit")
    except OutOfReachError as error:
        return bare, _undecided(str(error))
    return problem, verdict_of(problem, method)


def _undecided(doubt: str) -> Verdict:
    return Verdict(status="undecided", text=f"Undecided: {doubt}.", assumptions=[], doubts=[doubt])


def _without_rules() -> Verdict:
    return _undecided(
        "this run does not train through the rules, so they say nothing of its concepts"
    )


def verdict_of(problem: Problem, method: Method) -> Verdict:
    if not method.uses_rules:
        return _without_rules()
    audit = audit_problem(problem, Clock(_SECONDS), details=False)
    own = [f"Your own {name} is taken to train through the rules." for name in method.own]
    verdict = Verdict(
        status="clean" if audit.shortcut_free else "shortcuts",
        text=audit.verdict,
        assumptions=[*audit.assumptions, *own],
        example=str(audit.examples[0]) if audit.examples else "",
        summary=list(audit.summary),
        untaught=None if audit.untaught is None else list(audit.untaught),
        unseen=audit.unseen_count > 0,
        doubts=[],
    )
    if audit.shortcut_free is None:
        verdict.status, verdict.doubts = "undecided", list(audit.doubts)
    if method.skips_rules and any(s.gaps for s in (problem.least_labelled or problem).supports):
        return verdict.doubted("ltn skips a rule in every row that lacks one of its labels")
    if method.approximate:
        return verdict.doubted("this run was trained with approximate inference")
    return verdict


def upgraded(stored: Verdict, method: Method, warnings: Sequence[str]) -> Verdict:
    """A verdict from a release that took every label as recorded and every method as the same."""
    if stored.doubts is not None:
        return stored
    if not method.uses_rules:
        return _without_rules()
    unrecorded = any("no training row has the label" in warning for warning in warnings)
    if unrecorded or method.extractor != "declared":
        return stored.doubted(
            "the release that stored it did not check which labels were recorded, or what each "
            "encoder saw. Run longway audit on the data"
        )
    return stored
