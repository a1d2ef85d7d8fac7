"""`Session`: one person's way through the questions, as the page shows it."""

from typing import Any

import numpy as np

from longway.errors import DataError
from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.variables import show
from longway.teaching import agenda
from longway.teaching.agenda import Question
from longway.teaching.material import Item
from longway.teaching.sheets import Reply
from longway.teaching.teacher import Teacher
from longway.training.runs.answers import Ledger, count_inputs
from longway.training.scoring.gallery import shelved
from longway.training.scoring.rivals import count_in_words
from longway.training.scoring.surveys import survey

CHECKED_INPUTS = 40
_LOOK_ALIKES, _BRIEF = 8, 200
_GALLERY_ROWS, _PER_VALUE, _MOST_VALUES = 1000, 12, 100


class Session:
    """Holds the question on show. With none, the page shows the gallery and the spot check."""

    def __init__(self, teacher: Teacher) -> None:
        self._teacher, self._material = teacher, teacher.material
        self._question: Question | None = None
        self._checking: list[Question] = []
        """The rest of a spot check, with the question on show first."""
        self._history: list[tuple[Ledger, Question, list[Question]]] = []
        self._check_size = 0
        self.turn = 0
        """It counts the changes, so that a second tab cannot answer a question that is gone."""
        self.resume()

    def resume(self) -> None:
        """Go on to the next question. When none is left, the run is brought up to date."""
        teacher, pupil = self._teacher, self._teacher.pupil
        if self._checking:
            self._show(self._checking[0])
            return
        if pupil.must_retrain or pupil.unlearnt >= agenda.ROUND:
            teacher.settle()
        if not (questions := teacher.questions(1)):
            teacher.settle()
            questions = teacher.questions(1)
        self._show(questions[0] if questions else None)

    def _show(self, question: Question | None) -> None:
        self._question = question
        self.turn += 1

    def answer(self, positions: object) -> None:
        """`positions` has one for each concept on show, and None for "cannot tell"."""
        if self._question is None:
            raise DataError("no question is open.")
        item, slots = self._question
        if not isinstance(positions, list) or len(positions) != len(slots):
            raise DataError(f"this question needs {len(slots)} answer(s).")
        replies = []
        for slot, position in zip(slots, positions, strict=True):
            values = self._material.knowledge.slots[slot].domain.values
            if position is not None and not (type(position) is int and 0 <= position < len(values)):
                raise DataError("this is not one of the values on show.")
            replies.append(Reply(item, slot, None if position is None else values[position]))
        before = self._teacher.run.answers.ledger.model_copy(deep=True)
        self._teacher.tell(replies)
        self._history.append((before, self._question, self._checking))
        self._checking = self._checking[1:]
        self.resume()

    def undo(self) -> None:
        if self._history:
            ledger, question, self._checking = self._history.pop()
            self._teacher.restore(ledger)
            self._show(question)

    def finish(self) -> None:
        """Stop asking, and bring the run up to date."""
        self._checking = []
        self._teacher.settle()
        self._show(None)

    def check(self) -> None:
        self._teacher.settle()
        self._checking = self._teacher.draw(CHECKED_INPUTS)
        self._check_size = len(self._checking)
        self._show(self._checking[0] if self._checking else None)

    # What the page shows

    def state(self) -> dict[str, Any]:
        pupil = self._teacher.pupil
        state: dict[str, Any] = {
            "turn": self.turn,
            "answered": count_inputs(pupil.answers),
            "can_undo": bool(self._history),
        }
        if self._question is None:
            return state | self._ending()
        state |= {"question": self._described(*self._question)}
        if self._checking:
            number = self._check_size - len(self._checking) + 1
            return state | {"check": {"number": number, "of": self._check_size}}
        posterior = pupil.posterior
        left = posterior.log10_left if posterior.searched else None
        readings = count_in_words(left, exact=posterior.exact)
        confirming = readings == "1" and not pupil.weighing.untaught
        return state | {"readings": readings, "confirming": confirming}

    def _input(self, item: Item, *, brief: bool = True) -> dict[str, Any]:
        """A picture or a sound is fetched from `address`."""
        material = self._material
        shown = material.show(item, whole=False)
        name = item.input if shown.text is not None else material.file(item) or item.input
        return {
            "address": f"input/{item.row}/{list(material.inputs).index(item.input)}",
            "caption": f"row {material.train.lines[item.row]}, {name}",
            "medium": "picture" if shown.picture else "sound" if shown.sound else "words",
            "text": shown.in_words(_BRIEF) if brief else shown.text,
            "features": None if brief else shown.features,
        }

    def _described(self, item: Item, slots: list[int]) -> dict[str, Any]:
        """The model's guess is not shown, so that it cannot sway the answer."""
        pupil, knowledge = self._teacher.pupil, self._material.knowledge
        pools = [] if self._checking else pupil.pools
        alike = next(filter(None, (pool.look_alikes(item, _LOOK_ALIKES) for pool in pools)), [])
        earlier = {a.concept: a for a in pupil.answers if self._material.find(a) == item}
        concepts = []
        for slot in (knowledge.slots[index] for index in slots):
            before = earlier[slot.name].value if slot.name in earlier else None
            concepts.append(
                {
                    "name": slot.name,
                    "type": slot.variable.type,
                    "values": [show(value) for value in slot.domain.values],
                    "earlier": None if before is None else show(before),
                }
            )
        return {
            "input": self._input(item, brief=False),
            "look_alikes": [self._input(other) for other in alike],
            "concepts": concepts,
        }

    def _ending(self) -> dict[str, Any]:
        run = self._teacher.run
        more = next(agenda.open_questions(self._teacher.pupil, whole_round=True), None)
        return {
            "readings": run.rivals.count,
            "sentences": run.rivals.findings,
            "warnings": run.rivals.warnings,
            "verified": run.rivals.verified,
            "more": more is not None,
            "check_size": CHECKED_INPUTS,
            "folder": str(run.path or ""),
            "gallery": self._gallery(),
        }

    def _gallery(self) -> list[dict[str, Any]]:
        """A random sample for each value, not the surest inputs, which would hide a merge."""
        material, knowledge = self._material, self._material.knowledge
        random = np.random.default_rng(0)
        most = 1 + 2 * _GALLERY_ROWS // len(material.inputs)
        rows = random.permutation(len(material.train))[:most]
        named = survey(self._teacher.run.model.perception, material.train.rows(rows)).named
        named[knowledge.declared.absent(named)] = UNKNOWN
        shown_by = knowledge.declared.shown_by
        shelves = []
        for concept, slots in shelved(knowledge).items():
            for position, value in enumerate(
                knowledge.slots[slots[0]].domain.values[:_MOST_VALUES]
            ):
                cells = np.argwhere(named[:, slots] == position)[:_PER_VALUE].tolist()
                inputs = [self._input(Item(int(rows[r]), shown_by[slots[i]])) for r, i in cells]
                shelves.append({"concept": concept, "value": show(value), "inputs": inputs})
        return shelves[:_MOST_VALUES]
