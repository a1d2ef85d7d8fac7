"""`check`."""

import math
from typing import Annotated, Any

import typer

from longway import integers
from longway.cli.common import FunctionName, Json, Labels, TaskPath, emit, import_function
from longway.errors import LimitError, listing
from longway.knowledge import Knowledge
from longway.knowledge.inference import needed
from longway.shortcuts.problem.clock import DEFAULT_SECONDS, Clock, OutOfTimeError
from longway.shortcuts.search.repairing import satisfiable
from longway.text import grid

_SECONDS_TO_SOLVE = 5.0


def check(
    task: TaskPath,
    labels: Labels = None,
    as_json: Json = False,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="Then give up. inf means no limit.")
    ] = DEFAULT_SECONDS,
    function: FunctionName = None,
) -> None:
    """Validate a task, and say how large it is, which inference it needs, and what that costs."""
    clock = Clock(time_limit)
    try:
        with clock.watching():
            knowledge = Knowledge.load(task, labels=labels, function=import_function(function))
            need = needed(knowledge)
            is_exact = need.inference == "exact"
            conflict = knowledge.conflict() if is_exact else []
            counts, facts = _findings(knowledge, clock, is_exact=is_exact)
            remarks = [] if conflict else _label_remarks(knowledge, is_exact=is_exact)
    except OutOfTimeError:
        raise LimitError(
            f"{task}: the rules were not read and compiled within {time_limit:g} s. Raise "
            "--time-limit."
        ) from None
    sizes = {
        "concepts": len(knowledge.concept_slots),
        "labels": len(knowledge.label_slots),
        "given": len(knowledge.given_slots),
        "rules": len(knowledge.rules),
        "encoders": len(knowledge.encoders),
        "edges": need.edges,
    }
    brief = {key.replace("_", " "): n and integers.brief(n) for key, n in counts.items()}
    shown = [(key, "unknown" if n is None else n) for key, n in (sizes | brief | facts).items()]
    text = f"{task}\n{grid([row for row in shown if row != ('edges', 'unknown')])}"
    if conflict:
        text += f"\n\nThese rules cannot hold together: {listing(conflict, 40)}."
    else:
        text += f"\n\nInference is {need.inference}: {need.cost}."
    if not is_exact:
        text += f"\nExact inference is out of reach. Train with --inference {need.inference}."
    if remarks:
        text += "\n\n" + "\n".join(remarks)
    facts |= {"inference": need.inference, "cost": need.cost}
    digits = {key: None if n is None else integers.digits(n) for key, n in counts.items()}
    emit(as_json, digits | facts | sizes | {"conflict": conflict, "remarks": remarks}, text)


def _label_remarks(knowledge: Knowledge, *, is_exact: bool) -> list[str]:
    """The values of "auto" labels, and the classes that a slip may have made impossible."""
    remarks = []
    for name, label in knowledge.labels.items():
        if name in knowledge.declared.auto:
            remarks.append(f"The values of {name}: {label.domain}.")
        if label.domain.kind == "name" and is_exact and (models := knowledge.forms.at_hand):
            used = set().union(*map(models.positions, label.slots))
            if never := [repr(v) for i, v in enumerate(label.domain.values) if i not in used]:
                remarks.append(f"No concepts give {name} these values: {listing(never)}.")
    return remarks


def _vectors(knowledge: Knowledge) -> int:
    """The joint values of the concepts and givens. An array counts once for each of its lengths."""
    variables, total = knowledge.concepts | knowledge.given, 1
    lengths = {variable.length for variable in variables.values()}
    for variable in variables.values():
        if variable.length is not None:
            row = len(variable.domain) ** math.prod(variable.shape[1:])
            total *= sum(row ** int(n) for n in variables[variable.length].domain.values)
        elif variable.name not in lengths:
            total *= len(variable.domain) ** len(variable.slots)
    return total


def _findings(
    knowledge: Knowledge, clock: Clock, *, is_exact: bool
) -> tuple[dict[str, int | None], dict[str, Any]]:
    """Counts and facts. None stands for what is not known."""
    vectors = _vectors(knowledge)
    models = valid = holds = None
    deterministic: bool | None = knowledge.exact.defined or None
    if is_exact and knowledge.padded.exact.countable:
        models, valid = knowledge.padded.exact.counts
        holds, deterministic = models > 0, models == valid
    elif is_exact:
        holds = True  # a model was found to try the labels on
    elif knowledge.forms.readable:
        holds = satisfiable(knowledge.forms, Clock(min(_SECONDS_TO_SOLVE, max(0, clock.left / 2))))
    elif callable(knowledge.function):
        deterministic = knowledge.forms.deterministic
    counts = {"models": models, "valid_vectors": valid, "vectors": vectors}
    return counts, {"satisfiable": holds, "deterministic": deterministic}
