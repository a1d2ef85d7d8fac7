"""From a ground program's choices to concepts, with their inputs or their priors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from problog.logic import Term

from longway.errors import listing
from longway.knowledge.formats.problog.grounding.annotations import Disjunction, Network
from longway.knowledge.formats.problog.grounding.circuit import Choice
from longway.knowledge.formats.problog.grounding.terms import substituted
from longway.knowledge.formats.problog.grounding.tracker import Tracker, brief
from longway.knowledge.formats.problog.writing.naming import (
    Names,
    Value,
    domain,
    no_value,
    values_of,
    words,
)
from longway.knowledge.formats.problog.writing.translation import Translation


@dataclass(frozen=True)
class Concept:
    """How the rules speak of a choice: by a name, and by a value for each head, or as a boolean."""

    name: str
    values: Sequence[Value] | None

    def condition(self, head: int, *, holds: bool) -> str:
        if self.values is None:
            return self.name if holds else f"not {self.name}"
        return f"{self.name} {'==' if holds else '!='} {self.values[head]!r}"


class Concepts:
    """A concept for each of `choices`. `sizes` is known at once, and `declare` takes names."""

    def __init__(self, choices: Sequence[Choice], tracker: Tracker) -> None:
        self._tracker = tracker
        self._neural: dict[Choice, Network] = {}
        self._priors: dict[Choice, list[float]] = {}
        for choice in choices:
            disjunction = choice.disjunction
            tracker.at = disjunction.place
            tracker.spend(len(disjunction.heads))
            if disjunction.network:
                self._neural[choice] = disjunction.network
            else:
                with tracker.explaining("evaluate"):
                    self._priors[choice] = disjunction.probabilities(choice.values, tracker)
        self.sizes = {choice: len(prior) for choice, prior in self._priors.items()}
        for choice, network in self._neural.items():
            self.sizes[choice] = len(network.outputs) if network.outputs else 2

    def declare(self, names: Names, task: Translation) -> dict[Choice, Concept]:
        found = _Shown(self._neural, names, task, self._tracker).concepts
        tied: dict[object, list[Choice]] = {}
        for choice in self._priors:
            disjunction = choice.disjunction
            learnt = disjunction.kind == "learnt"
            key = (disjunction, disjunction.parameter(choice.values)) if learnt else choice
            tied.setdefault(key, []).append(choice)
        for group in sorted(tied.values(), key=lambda group: _position(group[0].disjunction)):
            found |= self._hidden(group, names, task)
        return found

    def _hidden(
        self, group: list[Choice], names: Names, task: Translation
    ) -> dict[Choice, Concept]:
        """One concept with a prior, or an array for groundings that are learnt as one."""
        disjunction, prior = group[0].disjunction, self._priors[group[0]]
        heads = disjunction.heads if group[1:] else _ground_heads(group[0])
        wish, values = _name_and_values(heads, len(prior), disjunction.has_body)
        name = names.claim(wish, suffix="choice")
        start = prior[0] if values is None else prior
        kind: object = "bool" if values is None else domain(values)
        task.origins[name] = f"{self._tracker.describe(disjunction.place)}: {_written(heads)}"
        if not group[1:]:
            task.add("concepts", name, kind)
            task.add("priors", name, {"learn": start} if disjunction.kind == "learnt" else start)
            return {group[0]: Concept(name, values)}
        if isinstance(kind, list):
            task.add("types", type_name := names.claim(f"{name}_value"), kind)
            kind = type_name
        task.add("concepts", name, f"{kind}[{len(group)}]")
        task.add("priors", name, {"learn": start, "shared": True})
        found = {}
        for index, choice in enumerate(group):
            wish, _ = _name_and_values(_ground_heads(choice), len(prior), disjunction.has_body)
            found[choice] = Concept(names.claim(wish, suffix="choice"), values)
            task.add("define", found[choice].name, f"{name}[{index}]")
        return found


def _position(disjunction: Disjunction) -> int:
    return disjunction.place if isinstance(disjunction.place, int) else 0


def _ground_heads(choice: Choice) -> list[Term]:
    return [substituted(head, choice.values) for head in choice.disjunction.heads]


def _written(heads: Sequence[Term]) -> str:
    return brief("; ".join(map(brief, heads[:20])))


def _name_and_values(
    heads: Sequence[Term], size: int, has_body: bool
) -> tuple[str, list[Value] | None]:
    """`rank` and `jack, queen` for `rank(jack); rank(queen)`, and a boolean for a single head."""
    first = heads[0]
    columns = list(zip(*(head.args for head in heads), strict=False))
    varying = [i for i, column in enumerate(columns) if len(set(column)) > 1]
    fixed = [part for i, part in enumerate(first.args) if i not in varying and part.is_ground()]
    suffix = ["choice"] if has_body else []
    if not heads[1:]:
        return words(first.functor, *fixed, *suffix), None
    if len({head.signature for head in heads}) == len(varying) == 1:
        name, outcomes = words(first.functor, *fixed, *suffix), columns[varying[0]]
    else:
        functors = [words(head.functor) for head in heads]
        stem = "_or_".join(dict.fromkeys(functors))
        name, outcomes = words(stem, *fixed, *suffix), tuple(heads)
    values = values_of(outcomes, as_names=size > len(heads))
    if len(set(values)) < len(values):
        values = [f"{value} ({index})" for index, value in enumerate(values, 1)]
    return name, [*values, no_value(values)][:size]


class _Shown:
    """The concepts of networks: one for each network and input, named after the input."""

    def __init__(
        self, choices: Mapping[Choice, Network], names: Names, task: Translation, tracker: Tracker
    ) -> None:
        self._names, self._task, self._tracker = names, task, tracker
        self.concepts: dict[Choice, Concept] = {}
        self._networks: dict[str, Network] = {}
        readers: dict[tuple[Term, ...], dict[str, Choice]] = {}
        for choice, network in choices.items():
            shown = tuple(substituted(part, choice.values) for part in network.inputs)
            self._admit(choice, network, shown, readers.setdefault(shown, {}))
        order = sorted(readers, key=lambda shown: _natural(words(*shown)))
        wishes = {
            choice: words(*shown, network) if len(readers[shown]) > 1 else words(*shown)
            for shown in order
            for network, choice in sorted(readers[shown].items())
        }
        given = {choice: names.claim(wish) for choice, wish in wishes.items()}
        types = {name: self._type(network) for name, network in self._networks.items()}
        for shown in order:
            own = dict(sorted(readers[shown].items()))
            for reader, choice in own.items():
                type_name, values = types[reader]
                self.concepts[choice] = Concept(given[choice], values)
                task.add("concepts", given[choice], type_name)
                task.origins[given[choice]] = brief(f"{reader} on {listing(shown)}")
            column = names.claim(f"{words(*shown)}_input")
            task.add("inputs", column, [given[choice] for choice in own.values()])
        self._note_split_networks([frozenset(own) for own in readers.values()])

    def _admit(
        self, choice: Choice, network: Network, shown: Sequence[Term], readers: dict[str, Choice]
    ) -> None:
        tracker, name = self._tracker, str(network.name).strip("'")
        tracker.at = choice.disjunction.place
        first = self._networks.setdefault(name, network)
        if first.outputs != network.outputs or len(first.inputs) != len(network.inputs):
            raise tracker.error(
                f"the network {brief(name)} has other inputs or outputs in another clause. Give "
                "it the same, or another name."
            )
        if readers.setdefault(name, choice) is not choice:
            raise tracker.error(
                f"the network {brief(name)} is asked twice about {brief(listing(shown))}, and "
                "ProbLog would draw two independent values. Ask it in one clause, whose only "
                "variables are its inputs and its output."
            )

    def _type(self, network: Network) -> tuple[str, list[Value] | None]:
        name = self._names.claim(words(network.name))
        values = values_of(network.outputs) if network.outputs else None
        self._task.add("types", name, domain(values) if values else "bool")
        return name, values

    def _note_split_networks(self, groups: Sequence[frozenset[str]]) -> None:
        """Inputs share an encoder only if the same networks read them."""
        for name in self._networks:
            if (count := sum(name in group for group in set(groups))) > 1:
                self._task.notes.append(
                    f"Other networks read only some inputs of {brief(name)}, so it becomes part of "
                    f"{count} encoders, which share no weights."
                )


def _natural(name: str) -> list[tuple[int, str]]:
    """A key that puts `x2` before `x10`."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", name)]
