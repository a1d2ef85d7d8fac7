"""`Teacher`: asks, keeps the answers, and has the model follow them."""

import itertools
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from longway.data.examples import Examples
from longway.data.loading import Data
from longway.errors import LongwayError
from longway.knowledge.variables import Value
from longway.tables.opening import TableLike
from longway.teaching import agenda
from longway.teaching.agenda import Question
from longway.teaching.material import Item, Material
from longway.teaching.outcome import Outcome
from longway.teaching.pupil import Pupil
from longway.teaching.sheets import Reply, read_replies
from longway.training.runs.answers import Answer, Drawn, Ledger, digest_of
from longway.training.runs.keeping import Keeper
from longway.training.runs.run import Run
from longway.training.scoring.rivals import NOT_SEARCHED
from longway.training.scoring.surveys import survey

_MOST_AT_ONCE = 40


class Teacher:
    """Teaches one run on one table. For many rounds it is faster than `Run.ask` and `Run.answer`.

    Every answer is written to the run's folder, if it has one, before anything is made of it.

    Args:
        examples: the table's rows, if the run has read them already. They are not read again.
    """

    def __init__(self, run: Run, data: Data, *, examples: Examples | None = None) -> None:
        self.run = run.evaluated()
        self._keeper = Keeper(run)
        self.material = Material(run, data, examples)
        self.pupil = Pupil(run, self.material)
        self._saved = digest_of(run.model)

    def ask(self, *, count: int | None = None, check: int | None = None) -> list[dict[str, Any]]:
        """As `Run.ask`."""
        for name, number in (("count", count), ("check", check)):
            if number is not None and not (isinstance(number, Integral) and number >= 1):
                raise LongwayError(f"{name} must be a whole number from 1, not {number!r}.")
        self.settle()
        if check is not None:
            questions = self.draw(min(check, count or check))
        else:
            questions = self.questions(count)
        guesses = self.guesses(item for item, _ in questions)
        return [
            self.material.cell(item, slot).model_dump(exclude={"digest"})
            | {"guess": guesses[item][slot], "answer": None}
            for item, slots in questions
            for slot in slots
        ]

    def answer(self, answers: TableLike) -> Outcome:
        """As `Run.answer`."""
        replies = read_replies(answers, self.material)
        self.tell(replies)
        outcome = self.settle()
        outcome.cells = len(replies)
        outcome.done = next(agenda.open_questions(self.pupil, whole_round=True), None) is None
        return outcome

    def questions(self, count: int | None) -> list[Question]:
        """The open questions. Those that repeat a doubted answer are marked as asked again."""
        candidates = agenda.open_questions(self.pupil, whole_round=count is None)
        questions = list(itertools.islice(candidates, count or _MOST_AT_ONCE))
        items = {item for item, _ in questions}
        for answer in self.pupil.judgement.doubted:
            if self.material.find(answer) in items:
                answer.doubted = "asked again"
        self._keeper.keep_answers()
        return questions

    def draw(self, count: int) -> list[Question]:
        """Begin a spot check. The guesses are noted now, so that no answer can have shaped them."""
        questions = agenda.drawn_at_random(self.pupil, count)
        guesses, model = self.guesses(item for item, _ in questions), digest_of(self.run.model)
        self.run.answers.ledger.drawn = [
            Drawn(**vars(self.material.cell(item, slot)), guess=guesses[item][slot], model=model)
            for item, slots in questions
            for slot in slots
        ]
        self._keeper.keep_answers()
        return questions

    def guesses(self, items: Iterable[Item]) -> dict[Item, dict[int, Value]]:
        """The model's value for each concept slot of each of `items`."""
        items, slots = list(items), self.run.knowledge.slots
        if not items:
            return {}
        rows = self.material.train.rows([item.row for item in items])
        named = survey(self.run.model.perception, rows).named.tolist()
        return {
            item: {
                s: slots[s].domain.values[row[s]] for s in self.material.inputs[item.input].slots
            }
            for item, row in zip(items, named, strict=True)
        }

    def tell(self, replies: Sequence[Reply]) -> None:
        """Keep `replies`. One that differs from an earlier answer corrects it."""
        kept, material = self.run.answers, self.material
        guesses = self.guesses({reply.item for reply in replies})
        by_cell = {(answer.digest, answer.concept): answer for answer in kept.ledger.answers}
        for item, slot, value in replies:
            cell = material.cell(item, slot)
            earlier = by_cell.get((cell.digest, cell.concept))
            if earlier is None or earlier.value != value:
                guess = guesses[item][slot] if earlier is None else earlier.guess
                by_cell[cell.digest, cell.concept] = Answer(**vars(cell), value=value, guess=guess)
            elif earlier.doubted == "asked again":
                earlier.doubted = "upheld"
            for name, column in material.train.rows([item.row]).inputs.items():
                kept.inputs[f"{cell.digest}.{name}"] = column.take(np.array([0]))[0]
        if replies:
            self.restore(kept.ledger.model_copy(update={"answers": list(by_cell.values())}))

    def restore(self, ledger: Ledger) -> None:
        """Make the answers and the spot check those of `ledger`."""
        own = self.run.answers.ledger
        own.answers, own.drawn, own.applied = ledger.answers, ledger.drawn, False
        self._keeper.keep_answers()
        self.pupil.heard()

    def settle(self) -> Outcome:
        """Rename or train as the answers require, and store the run if anything has changed."""
        run, pupil = self.run, self.pupil
        retrained = pupil.retrain()
        pupil.rename()
        renamed = not retrained and digest_of(run.model) != self._saved
        if tuned := pupil.tune(renamed=digest_of(run.model) != self._saved):
            pupil.rename()
        changed = digest_of(run.model) != self._saved
        if changed or not run.answers.ledger.applied or NOT_SEARCHED in run.rivals.cautions:
            run.revise(self.material.tasks, self.material.to_score, pupil.doubt(), changed=changed)
            run.answers.ledger.applied = True
            self._keeper.keep_run()
            self._saved = digest_of(run.model)
        self._keeper.keep_answers()
        doubted = [
            answer.model_dump(include={"row", "input", "file", "concept"})
            | {"answer": answer.value}
            for answer in pupil.judgement.doubted
        ]
        return Outcome(
            run.rivals, renamed=renamed, tuned=tuned, retrained=retrained, doubted=doubted
        )
