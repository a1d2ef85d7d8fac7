"""ProbLog's grounder, confined to pure builtins and charged for all that it does."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from problog.engine import DefaultEngine
from problog.engine_stack import InvalidEngineState
from problog.formula import LogicFormula
from problog.logic import Term

from longway.errors import LimitError
from longway.knowledge.formats.problog import limits
from longway.knowledge.formats.problog.grounding import builtins
from longway.knowledge.formats.problog.grounding.terms import symbols
from longway.knowledge.formats.problog.grounding.tracker import Tracker

_SYMBOLS_PER_STEP = 12
_ITEMS_PER_STEP = 16


class Engine(DefaultEngine):
    """Every call and every result makes a context, so that is where terms are measured."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        super().__init__(label_all=True)

    def add_builtin(self, name: str, arity: int, builtin: builtins.Builtin) -> None:
        super().add_builtin(name, arity, builtins.confined(name, arity, builtin, self._tracker))

    def eval(self, node_id: int, **state: Any) -> Any:
        self._tracker.spend(1)
        answers = len(self.cycle_root.results) if self.cycle_root else 0
        if max(self.pointer, answers) > limits.RECURSION:
            raise self._tracker.error(
                f"a recursion is past the limit of {limits.RECURSION:,} open goals or answers. It "
                "may never end.",
                LimitError,
            )
        return super().eval(node_id, **state)

    def eval_call(self, node_id: int | None, node: Any, **state: Any) -> Any:
        self._tracker.reach(node.location)
        return super().eval_call(node_id, node, **state)

    def eval_neg(self, node: Any, **state: Any) -> Any:
        self._tracker.reach(node.location)
        return super().eval_neg(node=node, **state)

    def create_context(self, content: Sequence[Term], *rest: Any, **options: Any) -> Any:
        count = sum(map(symbols, content))
        if count > _SYMBOLS_PER_STEP:
            builtins.check_symbols(max(map(symbols, content)), self._tracker)
        self._tracker.spend(1 + count // _SYMBOLS_PER_STEP)
        return super().create_context(content, *rest, **options)

    def find_cycle(self, child: int, parent: int, force: bool = False) -> Any:
        self._tracker.spend(1 + child // _ITEMS_PER_STEP)
        return super().find_cycle(child, parent, force)

    def printStack(self, pointer: int | None = None) -> NoReturn:
        """ProbLog prints its stack just before it gives up."""
        raise InvalidEngineState


def counted_formula(tracker: Tracker) -> LogicFormula:
    """An empty ground program. `findall/3` makes more of its class, which so holds the tracker."""

    class Formula(LogicFormula):
        def _add_compound(self, kind: str, children: Any, *rest: Any, **options: Any) -> Any:
            tracker.spend(1 + len(children) // 2)
            return super()._add_compound(kind, children, *rest, **options)

        def add_disjunct(self, node: int | None, child: int | None) -> Any:
            if node:
                tracker.spend(1 + len(self.get_node(node).children) // _ITEMS_PER_STEP**2)
            return super().add_disjunct(node, child)

        def enumerate_branches(self, node: int, anc: tuple[int, ...] = ()) -> Iterator[Any]:
            for last, branch in super().enumerate_branches(node, anc):
                tracker.spend(1 + (len(branch) + len(anc)) // _ITEMS_PER_STEP)
                yield last, branch

    return Formula()
