"""`check`, `audit` and `plan`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from longway import shortcuts
from longway.cli.common import (
    EncoderName,
    Json,
    Labels,
    OwnRules,
    SupportPath,
    TaskPath,
    emit,
    import_factory,
    rules_of,
)
from longway.errors import LongwayError
from longway.knowledge import Knowledge
from longway.shortcuts.problem.clock import (
    DEFAULT_SECONDS,
    HALTS,
    INTERRUPTED,
    Clock,
    why_stopped,
)
from longway.shortcuts.problem.posing import Options, opened
from longway.shortcuts.problem.problem import Extractor
from longway.shortcuts.problem.support import Contradictions

Data = Annotated[
    Path | None,
    typer.Option(metavar="TABLE", help="A data table. What its training rows record counts."),
]
Maps = Annotated[
    Extractor, typer.Option(help="Which maps from true to predicted concepts are possible.")
]
Annotations = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME[=VALUE]", help="An annotated type, concept or value. Repeatable."),
]
AnnotatedRows = Annotated[
    Path | None, typer.Option(metavar="TABLE", help="Support rows that are annotated.")
]
AnnotatedConcepts = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME,...", help="Limit --annotated-rows to these concepts."),
]
Reconstruction = Annotated[
    bool, typer.Option("--reconstruction", help="Different rows must get different concepts.")
]
Without = Annotated[
    list[str] | None, typer.Option(metavar="RULE", help="Leave a rule out. Repeatable.")
]
OnContradiction = Annotated[
    Contradictions, typer.Option(help="What to do with rows that contradict the rules.")
]
TimeLimit = Annotated[
    float, typer.Option(metavar="SECONDS", help="Then report what is known. inf means no limit.")
]
Stream = Annotated[
    bool,
    typer.Option(
        "--stream", help="Take the table's tasks in turn: each alone, all so far, and a plan."
    ),
]


def _check_stream_flags(stream: bool, rules: list[str] | None, others: dict[str, Any]) -> None:
    """`others` has the value of each flag that cannot go with `--stream`."""
    if rules and not stream:
        raise LongwayError("--rules names the tasks of a stream, so it needs --stream.")
    for flag, value in others.items():
        if stream and value:
            raise LongwayError(f"--stream cannot be used with --{flag}.")


def _show_stream(
    knowledge: Knowledge, options: Options, rules: list[str] | None, seconds: float, as_json: bool
) -> shortcuts.Audit:
    """Print the audit of a stream, and return that of all its tasks together."""
    result = shortcuts.audit_stream(knowledge, rules=rules_of(rules), time_limit=seconds, **options)
    plans = [stage.plan for stage in result.stages]
    whole = result.stages[-1].so_far
    summary = {
        "annotate": [unit for plan in plans for unit in plan.annotate],
        "cost": sum(plan.cost for plan in plans),
        "optimal": all(plan.optimal for plan in plans),
    }
    emit(as_json, whole.to_json() | summary | {"stream": result.to_json()}, result)
    return whole


def _load_in_time(
    task: Path, labels: str | None, options: Options, clock: Clock
) -> tuple[Knowledge, Options]:
    with clock.watching():
        knowledge = Knowledge.load(task, labels=labels)
        return knowledge, opened(knowledge, options)


def audit(
    task: TaskPath,
    support: SupportPath = None,
    data: Data = None,
    extractor: Maps = "declared",
    annotated: Annotations = None,
    annotated_rows: AnnotatedRows = None,
    annotated_concepts: AnnotatedConcepts = None,
    reconstruction: Reconstruction = False,
    without: Without = None,
    contradictions: OnContradiction = "refuse",
    count_unseen: Annotated[
        bool, typer.Option("--count-unseen", help="Multiply in the free choices for unseen values.")
    ] = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="Add a table of optima under each mitigation.")
    ] = False,
    transfer: Annotated[
        Path | None,
        typer.Option(metavar="TASK", help="Does a shortcut give a wrong label under these rules?"),
    ] = None,
    maps: Annotated[
        list[str] | None,
        typer.Option(
            "--map",
            metavar="ENCODER:TRUE=READ,...",
            help="Is this map an optimum? Such as digit:0=5,6=1. Repeatable.",
        ),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Exit with 1 unless proved shortcut-free with no value unseen."
        ),
    ] = False,
    stream: Stream = False,
    rules: OwnRules = None,
    labels: Labels = None,
    time_limit: TimeLimit = DEFAULT_SECONDS,
    as_json: Json = False,
) -> None:
    """Count the reasoning shortcuts that the rules and the data admit."""
    clock = Clock(time_limit)
    options = Options(
        support=support,
        data=data,
        extractor=extractor,
        annotated=annotated,
        annotated_rows=annotated_rows,
        annotated_concepts=annotated_concepts,
        reconstruction=reconstruction,
        without=without,
        contradictions=contradictions,
    )
    asked = _parse_maps(maps or [])
    flags = {"count-unseen": count_unseen, "compare": compare, "transfer": transfer, "map": maps}
    _check_stream_flags(stream, rules, flags)
    try:
        knowledge, options = _load_in_time(task, labels, options, clock)
    except HALTS as stop:
        result = shortcuts.Audit.not_begun(options, why_stopped(stop))
        emit(as_json, result.to_json(), result)
        raise typer.Exit(int(strict)) from None
    seconds = max(0, clock.left)
    if stream:
        whole = _show_stream(knowledge, options, rules, seconds, as_json)
        raise typer.Exit(int(strict and not whole.passes))
    other = None
    if transfer:
        other = Knowledge.load(transfer, labels=labels if transfer.suffix == task.suffix else None)
    result = shortcuts.audit(knowledge, count_unseen=count_unseen, time_limit=seconds, **options)
    begun = result.question is not None
    extras: dict[str, Any] = {"map": result.check_map(asked)} if asked and begun else {}
    time_limit = 0 if result.stopped == INTERRUPTED or not begun else time_limit
    if other and begun:
        extras["transfer"] = result.transfer(other, time_limit=time_limit)
    if compare:
        extras["compare"] = shortcuts.compare(knowledge, time_limit=time_limit, **options)
    everything = result.to_json() | {key: extra.to_json() for key, extra in extras.items()}
    emit(as_json, everything, "\n\n".join(map(str, [result, *extras.values()])))
    if strict and not result.passes:
        raise typer.Exit(1)


def _parse_maps(texts: list[str]) -> dict[str, dict[str, str]]:
    maps: dict[str, dict[str, str]] = {}
    for text in texts:
        encoder, _, entries = text.partition(":")
        for true, sign, predicted in (entry.partition("=") for entry in entries.split(",")):
            if not sign:
                raise LongwayError(
                    f"--map {text}: expected ENCODER:TRUE=READ,..., such as digit:0=5,6=1."
                )
            maps.setdefault(encoder.strip(), {})[true] = predicted
    return maps


def plan(
    task: TaskPath,
    support: SupportPath = None,
    data: Data = None,
    extractor: Maps = "declared",
    annotated: Annotations = None,
    annotated_rows: AnnotatedRows = None,
    annotated_concepts: AnnotatedConcepts = None,
    reconstruction: Reconstruction = False,
    without: Without = None,
    contradictions: OnContradiction = "refuse",
    cost: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]:COST", help="Such as digit=4:2.5. Repeatable."),
    ] = None,
    cannot_annotate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="Do without these units. Repeatable."),
    ] = None,
    budget: Annotated[
        float | None, typer.Option(help="Spend at most this, and leave the fewest optima.")
    ] = None,
    collect: Annotated[
        bool, typer.Option("--collect", help="Find the fewest new combinations to collect instead.")
    ] = False,
    candidates: Annotated[
        Path | None,
        typer.Option(metavar="TOML", help="Find the fewest of these extra rules instead."),
    ] = None,
    run: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="With --data: use this model to suggest typical inputs."),
    ] = None,
    encoder: EncoderName = None,
    count_unseen: Annotated[bool, typer.Option("--count-unseen", hidden=True)] = False,
    stream: Stream = False,
    rules: OwnRules = None,
    labels: Labels = None,
    time_limit: TimeLimit = DEFAULT_SECONDS,
    as_json: Json = False,
) -> None:
    """Find the cheapest fix that leaves only the intended concepts."""
    if count_unseen:
        raise LongwayError(
            "plan does not take --count-unseen, which counts the intended map more than once."
        )
    annotate = bool(cost or cannot_annotate or run or budget is not None)
    if sum([annotate, collect, bool(candidates)]) > 1:
        raise LongwayError("choose one kind of fix: annotations, --collect or --candidates.")
    if run and not data:
        raise LongwayError("--run picks rows of a data table, so it needs --data.")
    clock = Clock(time_limit)
    options = Options(
        support=support,
        data=data,
        extractor=extractor,
        annotated=annotated,
        annotated_rows=annotated_rows,
        annotated_concepts=annotated_concepts,
        reconstruction=reconstruction,
        without=without,
        contradictions=contradictions,
    )
    pricing = {"cost": cost, "cannot-annotate": cannot_annotate, "budget": budget}
    flags = pricing | {"collect": collect, "candidates": candidates, "run": run}
    _check_stream_flags(stream, rules, flags)
    result: shortcuts.Fix | shortcuts.Plan
    try:
        knowledge, options = _load_in_time(task, labels, options, clock)
    except HALTS as stop:
        result = shortcuts.Plan.not_begun(options, why_stopped(stop))
        if collect or candidates:
            result = shortcuts.Fix.not_begun(why_stopped(stop))
        emit(as_json, result.to_json(), result)
        return
    time_limit = max(0, clock.left)
    if stream:
        _show_stream(knowledge, options, rules, time_limit, as_json)
        return
    if collect:
        result = shortcuts.plan_collection(knowledge, time_limit=time_limit, **options)
    elif candidates:
        result = shortcuts.plan_rules(knowledge, candidates, time_limit=time_limit, **options)
    else:
        result = shortcuts.plan(
            knowledge,
            costs=dict(map(_parse_cost, cost or [])),
            cannot_annotate=cannot_annotate or (),
            budget=budget,
            readings=_readings(knowledge, run, encoder) if run else None,
            time_limit=time_limit,
            **options,
        )
    emit(as_json, result.to_json(), result)


def _parse_cost(text: str) -> tuple[str, float]:
    unit, _, amount = text.rpartition(":")
    try:
        return unit, float(amount if unit else "")
    except ValueError:
        raise LongwayError(
            f"--cost {text}: expected NAME[=VALUE]:COST, such as digit=4:2.5."
        ) from None


def _readings(knowledge: Knowledge, path: Path, encoder: str | None) -> Any:
    from longway.training import Run

    run = Run.load(path, encoders=import_factory(encoder))
    same_domains = run.knowledge.tables["concepts"] == knowledge.tables["concepts"]
    if not same_domains or list(run.knowledge.concepts) != list(knowledge.concepts):
        message = f"{path} was trained on other concepts than those of {knowledge.source}."
        raise LongwayError(message)
    return run.readings
