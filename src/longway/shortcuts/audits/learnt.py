"""The map that a trained model has learnt, and whether it is one of the audit's optima."""

import contextlib
from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from longway.knowledge.diagram import UNKNOWN, Rows
from longway.shortcuts.audits.map_check import MapCheck, check_map
from longway.shortcuts.optima.engines import optima_of
from longway.shortcuts.problem import naming
from longway.shortcuts.problem.clock import STOPS, Clock
from longway.shortcuts.problem.endings import padded, with_fillers
from longway.shortcuts.problem.problem import Joint, Problem, Unit
from longway.shortcuts.problem.support import Support
from longway.shortcuts.search.unknowns import Unknowns
from longway.tables.consistency import consistent
from longway.tables.rows import spell


class Vote(NamedTuple):
    """The most common prediction for one true value."""

    true: str
    predicted: str
    share: float
    inputs: int


class MajorityMap:
    """Sends each true value to its most common prediction, over the inputs whose truth is known."""

    def __init__(self, problem: Problem, truth: Rows, predicted: Rows) -> None:
        self._problem, self._truth = problem, truth
        tallies: dict[Unit, Counter[Joint]] = defaultdict(Counter)
        for index, encoder in enumerate(problem.encoders):
            for item in encoder.inputs:
                known = (truth[:, item.slots] != UNKNOWN).all(axis=1)
                true_joints = truth[known][:, item.slots].tolist()
                images = predicted[known][:, item.slots].tolist()
                for true, image in zip(true_joints, images, strict=True):
                    tallies[Unit(index, tuple(true))][tuple(image)] += 1
        self.units = sorted(tallies)
        self.votes: list[Vote] = []
        self.moves: dict[Unit, Joint] = {}
        for unit, tally in sorted(tallies.items()):
            image, count = tally.most_common(1)[0]
            names = self._spell(unit.encoder, unit.joint), self._spell(unit.encoder, image)
            self.votes.append(Vote(*names, count / tally.total(), tally.total()))
            if image != unit.joint:
                self.moves[unit] = image

    def _spell(self, encoder: int, joint: Joint) -> str:
        names = naming.output_names(self._problem, encoder)
        values = naming.joint_values(self._problem, encoder, joint)
        return spell(dict(zip(names, values, strict=True)), 24)

    @property
    def moves_only_unseen(self) -> bool:
        """Whether the map changes no row of a support that is given."""
        rows = self._problem.supports[0].rows
        return rows is not None and bool((self._problem.apply(self.moves, rows) == rows).all())

    def breaks_annotations(self, seconds: float) -> bool:
        if not self._problem.annotated:
            return False
        with contextlib.suppress(*STOPS), Clock(seconds).watching():
            unknowns = Unknowns(self._problem)
            pairs = zip(unknowns.assignment(self.moves), unknowns.domains, strict=True)
            return any(not mask >> position & 1 for position, mask in pairs)
        return False

    def check(self, seconds: float) -> tuple[MapCheck | None, str]:
        """Whether the labels alone allow this map (None if undecided), and on which rows."""
        problem = replace(self._problem, pins=(), marked=())
        where = "the support"
        knowledge = problem.knowledge
        rows = padded(knowledge, self._truth)
        rows = rows[(rows[:, knowledge.concept_slots] != UNKNOWN).all(axis=1)]
        if problem.assumed and (allowed := consistent(knowledge, rows)).any():
            where = "the combinations whose truth is known here"
            support = Support.of_rows(knowledge.padded, rows[allowed])
            problem = with_fillers(replace(problem, supports=[support]), knowledge)
        shortcut = naming.shortcut_named(problem, self.moves)
        if not knowledge.forms.readable or problem.learnt:
            return None, where
        clock = Clock(seconds)
        try:
            with clock.watching():
                return check_map(optima_of(problem, clock), shortcut), where
        except STOPS:
            return None, where
