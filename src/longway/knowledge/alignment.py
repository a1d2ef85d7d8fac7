"""Several tasks over the same concepts: in a stream, or when a model meets new rules."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from longway.errors import DataError, LimitError, TaskError, listing, suggest
from longway.knowledge.compiler.compiling import compile_renamed
from longway.knowledge.task import Knowledge, Task, as_knowledge


def aligned(knowledge: Knowledge, other: Knowledge) -> Knowledge:
    """`other`, which must have the same concepts, with those in the order of `knowledge`."""
    mine, theirs = (
        {n: (v.domain, v.shape) for n, v in k.concepts.items()} for k in (knowledge, other)
    )
    if different := [name for name in mine | theirs if mine.get(name) != theirs.get(name)]:
        raise TaskError(
            f"{other.source} must have the same concepts, with the same values, as "
            f"{knowledge.source}. They differ in {listing(different)}."
        )
    if list(mine) == list(theirs):
        return other
    concepts = {name: other.tables["concepts"][name] for name in mine}
    return other.revised(concepts=concepts)


def with_inputs_of(knowledge: Knowledge, other: Knowledge) -> Knowledge:
    """`other`'s rules, over the concepts and inputs of `knowledge`."""
    tables = aligned(knowledge, other).tables | {"inputs": knowledge.tables.get("inputs")}
    unchanged = repr(tables) == repr(other.tables)  # unlike ==, this minds the order
    return other if unchanged else other.revised(**tables | {"function": other.function})


def rules_by_task(
    knowledge: Knowledge,
    tasks: Iterable[str],
    rules: Mapping[str, Task] | None,
    folder: Path = Path(),
) -> dict[str, Knowledge]:
    """Each task's knowledge: from `rules`, or the file that a task's name is, or the default."""
    tasks, rules = list(tasks), {str(name): task for name, task in (rules or {}).items()}
    for name in rules:
        if name not in tasks:
            raise DataError(
                f"there are rules for the task {name!r}, but no row of it. {suggest(name, tasks)}"
            )
    found = dict.fromkeys(tasks, knowledge)
    for name in tasks:
        if own := rules.get(name) or (
            name.lower().endswith(".toml") and folder / name.replace("\\", "/")
        ):
            found[name] = with_inputs_of(knowledge, as_knowledge(own))
    return found


def shared_labels(one: Knowledge, other: Knowledge) -> set[str]:
    """The labels that mean the same in both tasks, however their rules are named or written."""
    both = one.labels.keys() & other.labels.keys()
    if one.function is not None or other.function is not None:
        return both if one.tables == other.tables else set()
    alike = {label for label in both if _rules_on(one, label) == _rules_on(other, label)}
    return both if alike != both and _equivalent(one, other) else alike


def _rules_on(knowledge: Knowledge, label: str) -> set[str]:
    """The text of the rules that bear on a label, directly or through other labels."""
    scopes = {name: knowledge.variables_in(name) & {*knowledge.labels} for name in knowledge.rules}
    reached = {label}
    while (linked := reached.union(*(s for s in scopes.values() if s & reached))) != reached:
        reached = linked
    return {knowledge.rules[name] for name, scope in scopes.items() if scope & reached}


def _equivalent(one: Knowledge, other: Knowledge) -> bool:
    """Whether both have the same models. In one variable order, a reduced diagram is canonical."""
    if {s.name: s.domain for s in one.slots} != {s.name: s.domain for s in other.slots}:
        return False
    levels = {index: one.declared.slot_index[slot.name] for index, slot in enumerate(other.slots)}
    try:
        diagram = compile_renamed(other.condition, levels, one.diagram)
    except LimitError:
        return False
    return diagram.key == one.diagram.key
