"""Holding each answer against the best reading of all the others."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from longway.shortcuts import Posterior
from longway.training.runs.answers import Answer, count_inputs
from longway.training.scoring.surveys import survey
from longway.training.scoring.weighing import Said, Weighing

_OVERRULED = 0.2
_SURE = 0.8
_OVERALL, _OF_ONE_VALUE = 0.25, 0.4


@dataclass(frozen=True)
class Judgement:
    overruled: list[Answer]
    """Answers that the labels and the other answers go against, on inputs that seem clear."""
    no_reading_fits: bool
    """Whether those are too many to be slips, and so the model tells the wrong things apart."""

    @property
    def doubted(self) -> list[Answer]:
        """Those of `overruled` that have not been given twice. They are asked again, not learnt."""
        return [answer for answer in self.overruled if answer.doubted != "upheld"]


def judge(
    weighing: Weighing, posterior: Posterior, answers: list[Answer], said: Said | None
) -> Judgement:
    if said is None:
        return Judgement([], False)
    knowledge = weighing.model.knowledge
    found = survey(weighing.model.perception, said.rows)
    rows = {digest: row for row, digest in enumerate(dict.fromkeys(a.digest for a in answers))}
    by_cell = {(rows[a.digest], knowledge.declared.slot_index[a.concept]): a for a in answers}
    clear: list[Answer] = []
    overruled: list[Answer] = []
    met, missed = Counter[tuple[int, ...]](), Counter[tuple[int, ...]]()
    for index, encoder in enumerate(weighing.encoders):
        for item in encoder.inputs:
            values = found.values[:, item.slots]
            by_output = posterior.chances(index, values)
            for output in sorted(output for own, output in weighing.taught if own == index):
                slot = item.slots[output]
                chances = by_output.get(output)
                if chances is None:  # the search gave up, and so there is only the model's reading
                    chances = found.named[:, slot, None] == np.arange(len(encoder.domains[output]))
                told = said.rows.values[:, slot]
                sure = found.sureness[:, slot] >= _SURE
                for row in np.flatnonzero(sure & (told >= 0)).tolist():
                    value = index, output, int(chances[row].argmax())
                    clear.append(by_cell[row, slot])
                    met[value] += 1
                    if chances[row, told[row]] < _OVERRULED * float(chances[row].max()):
                        overruled.append(by_cell[row, slot])
                        missed[value] += 1
    wrong = count_inputs(overruled)
    widespread = wrong >= 2 and wrong >= _OVERALL * count_inputs(clear)
    merged = any(n >= 2 and n >= _OF_ONE_VALUE * met[value] for value, n in missed.items())
    return Judgement(overruled, widespread or merged)
