"""`Readings`: all the readings of a model's predictions, before any answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.knowledge import Knowledge
from longway.knowledge.diagram import Rows
from longway.knowledge.variables import Encoder
from longway.shortcuts.readings import layouts
from longway.shortcuts.readings.checks import checks_of, misfit
from longway.shortcuts.readings.constraints import Constraints, components
from longway.shortcuts.readings.layouts import Layout
from longway.shortcuts.readings.posterior import Branch, Posterior
from longway.shortcuts.readings.search import Budget, Found, search
from longway.shortcuts.readings.tallies import Evidence, Tally, outputs_of

_STEPS = 1_000_000_000
"""For each family, which is some ten seconds."""
_AIMED_STEPS = 60_000_000
_NARROWEST, _WIDEST = 48, 4096
_HARDLY_EVER = 0.002


@dataclass(frozen=True)
class _Searched:
    layout: Layout
    family: int
    width: int
    constraints: list[list[Constraints]]
    found: list[Found]
    """These two have an entry for each component."""


class Readings:
    """The ways to name a model's predicted values that explain the labels about as well as its own.

    There are two families, which start out equally likely. A *simple* reading swaps the outputs of
    an encoder and renames each one's values. A *joint* reading is any map of their joint values.

    Args:
        predicted: for each set of rules, rows of observed labels and predicted concepts: first as
            the networks tell them apart, and then as the model names them.
    """

    def __init__(
        self, encoders: Sequence[Encoder], predicted: Sequence[tuple[Knowledge, Rows, Rows]]
    ) -> None:
        self.encoders = encoders
        self.gaps: list[str] = []
        """What was not searched, so that rivals may have been missed."""
        self.taught = {(e, o) for e, own in enumerate(encoders) for o in range(len(own.domains))}
        """The outputs on which some recorded label depends. Only those are renamed."""
        self.misfit = 0.0
        """The share of the rows whose labels the model does not explain."""
        self._searched: list[_Searched] = []
        self._predicted = [rows for _, rows, _ in predicted]
        tallies, misfits = [], 0.0
        try:
            for knowledge, values, named in predicted:
                checks = checks_of(knowledge, encoders, values)
                tallies += [Tally.of(knowledge, encoders, own, values, named) for own in checks]
                misfits += len(named) * misfit(checks, named)
        except LimitError:
            self.gaps.append("the rules are too large to search for rival readings")
            return
        self._tallies = [tally for tally in tallies if tally.check.taught]
        self.taught = outputs_of(
            encoders, {slot for tally in tallies for slot in tally.check.taught}
        )
        rows = sum(len(rows) for _, rows, _ in predicted)
        self.misfit = misfits / max(1, rows)
        tested = sum(tally.misfits + tally.fits for tally in tallies)
        broken = sum(tally.misfits for tally in tallies) / max(1, tested)
        self._noise = broken / max(1 - broken, 0.01)
        if self.taught:
            self._search_families()

    def _search_families(self) -> None:
        if layouts.count_swaps(self.encoders, self.taught) > layouts.MOST_SWAPS:
            self.gaps.append("its outputs can change places in too many ways to try")
        families = [list(layouts.simple_layouts(self.encoders, self.taught))]
        whole = layouts.joint_layout(self.encoders, self.taught)
        if len(whole.blocks) < len(self.taught):
            if max(block.size for block in whole.blocks) <= layouts.MOST_JOINT_VALUES:
                families.append([whole])
            else:
                self.gaps.append("one input has too many joint values to try every map of them")
        for family, members in enumerate(families):
            budget = Budget(_STEPS)
            try:
                for layout in members:
                    self._searched.append(self._search(layout, family, len(members), budget))
            except LimitError:
                self.gaps.append("there are too many readings to search")
        found = [found for searched in self._searched for found in searched.found]
        self._searched = [s for s in self._searched if all(len(own.names) for own in s.found)]
        if not all(own.thorough for own in found):
            self.gaps.append("the search for rival readings could not cover them all")

    def _search(self, layout: Layout, family: int, members: int, budget: Budget) -> _Searched:
        constraints = [Constraints.of(tally, self.encoders, layout) for tally in self._tallies]
        names = sum(block.size**2 for block in layout.blocks)
        steps = sum((len(c) + 3 * names) * c.check.steps for c in constraints)
        width = int(np.clip(_AIMED_STEPS // (steps * members), _NARROWEST, _WIDEST))
        parts = list(components(constraints, layout.starts[-1]))
        shares, found = self._shares(layout), []
        for unknowns, own in parts:
            unused = not own and shares[unknowns].sum() < _HARDLY_EVER
            readings = search(layout, unknowns, own, width, budget, self._noise)
            found.append(replace(readings, unused=unused))
        return _Searched(layout, family, width, [own for _, own in parts], found)

    def _shares(self, layout: Layout) -> NDArray[np.float64]:
        """For each unknown, the share of its encoder's inputs that have that value."""
        shares = []
        for block in layout.blocks:
            inputs = self.encoders[block.encoder].inputs
            cells = np.concatenate([rows[:, i.slots] for rows in self._predicted for i in inputs])
            shares.append(np.bincount(block.value_of(cells), minlength=block.size) / len(cells))
        return np.concatenate(shares)

    def given(self, evidence: Sequence[Evidence], *, quick: bool = False) -> Posterior:
        """The readings, weighed by each encoder's `evidence`.

        Readings that were only sampled are sampled again to suit it, unless `quick` is set.
        """
        families = [searched.family for searched in self._searched]
        branches = []
        for searched in self._searched:
            answers = _answers_by_unknown(searched.layout, evidence)
            found = searched.found if quick else _steered(searched, self._noise, answers)
            prior = 1 / families.count(searched.family)
            branches.append(Branch.of(searched.layout, prior, searched.found, found, answers))
        return Posterior(self.encoders, branches)


def _answers_by_unknown(layout: Layout, evidence: Sequence[Evidence]) -> list[NDArray[np.float64]]:
    """The log-likelihood of all answers about each unknown, for each of its names."""
    result: list[NDArray[np.float64]] = []
    for block in layout.blocks:
        own, table = evidence[block.encoder], np.zeros((block.size, block.size))
        values = block.value_of(own.predicted)
        for target, size, positions in block.concepts:
            totals = np.zeros((block.size, size))
            np.add.at(totals, values, own.log_likelihoods(target, size))
            table += totals[:, positions]
        result += list(table)
    return result


def _steered(searched: _Searched, noise: float, answers: list[NDArray[np.float64]]) -> list[Found]:
    budget, result = Budget(_STEPS), []
    for found, constraints in zip(searched.found, searched.constraints, strict=True):
        if not found.exact and any(answers[unknown].any() for unknown in found.unknowns):
            arguments = searched.layout, found.unknowns, constraints, searched.width, budget
            try:
                again = search(*arguments, noise, answers)
            except LimitError:
                again = found
            found = again if len(again.names) else found
        result.append(found)
    return result
