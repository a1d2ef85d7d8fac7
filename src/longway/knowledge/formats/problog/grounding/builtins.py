"""The builtins that a program may call, and checks on those whose work has no bound."""

from collections.abc import Callable
from typing import Any

from problog.logic import Constant, Term, compute_function, is_ground

from longway.errors import LimitError
from longway.knowledge.formats.problog import limits
from longway.knowledge.formats.problog.grounding.terms import number
from longway.knowledge.formats.problog.grounding.tracker import Tracker, brief

Builtin = Callable[..., Any]

_ARITHMETIC = ("<", ">", "=<", ">=", "=:=", "=\\=")
_PURE = {
    *("true", "fail", "false", "call", "once", "findall", "all", "all_or_none"),
    *("=", "\\=", "==", "\\==", "@<", "@>", "@=<", "@>=", "compare", "subsumes_term"),
    *("is", "succ", "plus", "between", *_ARITHMETIC),
    *("var", "nonvar", "ground", "atom", "atomic", "number", "integer", "float", "compound"),
    *("callable", "is_list", "=..", "arg", "functor", "atom_number", "length", "sort"),
    "clause/2",
}
_GROWING = ("**", "^", "<<")
_NODES_PER_STEP = 4


def confined(name: str, arity: int, builtin: Builtin, tracker: Tracker) -> Builtin:
    """What takes the place of one of ProbLog's builtins, however the program reaches it."""
    signature = f"{name}/{arity}"

    def refuse(*arguments: Term, **context: Any) -> Any:
        raise tracker.error(
            f"{_as_written(name, arity)} cannot be used. Only builtins that compute with terms "
            "can: none that loads, reads, prints or infers."
        )

    def run(*arguments: Term, **context: Any) -> Any:
        _check(name, arguments, tracker)
        if name == "clause":
            tracker.spend(len(context["database"]) // _NODES_PER_STEP)
        return builtin(*arguments, **context)

    return run if name in _PURE or signature in _PURE else refuse


def _as_written(name: str, arity: int) -> str:
    """ProbLog gives a loader an underscore and one more argument, and calls a list `./2`."""
    if name == ".":
        return "a list of files to consult"
    return f"{name[1:]}/{arity - 1}" if name.startswith("_") else f"{name}/{arity}"


def _check(name: str, arguments: tuple[Term, ...], tracker: Tracker) -> None:
    """Refuse a call that would fill the memory or take too long, before it starts."""
    if name == "is" or name in _ARITHMETIC:
        for expression in arguments[1:] if name == "is" else arguments:
            if is_ground(expression):
                evaluate(expression, tracker)
    elif name == "between" and not is_ground(arguments[2]):
        low, high = (_integer(end, tracker) for end in arguments[:2])
        tracker.spend(max(0, high - low))
    elif name in ("length", "functor"):
        check_symbols(_integer(arguments[-1], tracker), tracker)


def _integer(term: Term, tracker: Tracker) -> int:
    value = evaluate(term, tracker) if is_ground(term) else 0
    return value if isinstance(value, int) else 0


def check_symbols(count: int, tracker: Tracker) -> None:
    if count > limits.TERM_SYMBOLS:
        raise tracker.error(
            f"a term is past the limit of {limits.TERM_SYMBOLS:,} symbols. A recursion may never "
            "end.",
            LimitError,
        )


def evaluate(expression: Term, tracker: Tracker) -> int | float:
    """The value of a ground arithmetic expression, with every integer on the way kept small."""
    value = number(expression)
    if value is None:
        operands = [evaluate(argument, tracker) for argument in expression.args]
        if expression.functor.strip("'") in _GROWING and len(operands) == 2:
            base, exponent = operands
            if isinstance(base, int) and isinstance(exponent, int):
                is_stuck = abs(base) <= 1 and "<<" not in expression.functor
                _check_bits(0 if is_stuck else exponent, tracker)
        try:
            value = compute_function(expression.functor, [Constant(x) for x in operands])
        except (OverflowError, TypeError):
            value = None
    if not isinstance(value, int | float):
        raise tracker.error(f"{brief(expression)} has no value as a number.")
    _check_bits(value.bit_length() if isinstance(value, int) else 0, tracker)
    return value


def _check_bits(bits: int, tracker: Tracker) -> None:
    if bits > limits.INTEGER_BITS:
        cause = f"an integer is past the limit of {limits.INTEGER_BITS:,} bits."
        raise tracker.error(cause, LimitError)
