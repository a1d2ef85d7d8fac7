"""`Audit`: the result of an audit, as text and as JSON."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from longway import integers
from longway.errors import LongwayError, listing
from longway.knowledge.alignment import aligned
from longway.knowledge.task import Task, as_knowledge
from longway.knowledge.variables import Value, show
from longway.shortcuts.audits.map_check import MapCheck, check_map
from longway.shortcuts.audits.transfer import Transfer, transfer
from longway.shortcuts.optima.counts import Count
from longway.shortcuts.optima.engines import optima_of
from longway.shortcuts.problem import naming
from longway.shortcuts.problem.assumptions import no_proof
from longway.shortcuts.problem.clock import DEFAULT_SECONDS, STOPS, Clock
from longway.shortcuts.problem.naming import Shortcut
from longway.shortcuts.problem.posing import Options
from longway.shortcuts.problem.problem import Extractor, Problem
from longway.shortcuts.problem.unshown import summed
from longway.tables.rows import spell
from longway.text import Readable, section, wrapped

_MOST_LINES = 24


@dataclass(frozen=True)
class ValueStatus:
    """What the optima make of one value of a concept, or of a type whose encoder is shared."""

    name: str
    value: Value
    status: Literal["pinned", "confusable", "unseen"]
    confused_with: tuple[Value, ...] = ()


@dataclass(frozen=True, repr=False)
class Audit(Readable):
    """The result of `audit`. docs/audit.md says what is counted."""

    optima: int | None
    """The intended map included. None if not computed, or above 10^5 digits."""
    log10_optima: float | None
    exact: bool
    lower_bound: int | None
    upper_bound: int | None
    """The bounds are set when the count is not exact. None is above 10^5 digits."""
    shortcut_free: bool | None
    """Under `assumptions`. None when undecided: see `stopped` and `doubts`."""
    support: Literal["given", "assumed"]
    extractor: Extractor
    encoders: tuple[Mapping[str, Any], ...]
    unseen: tuple[Mapping[str, Value], ...]
    """Joint values that no row shows: the first 1,000 of `unseen_count`."""
    unseen_count: int
    examples: tuple[Shortcut, ...]
    values: tuple[ValueStatus, ...]
    """Empty if the search for them was stopped."""
    assumptions: tuple[str, ...]
    left_out: int
    """The support rows that contradict the rules."""
    left_out_examples: tuple[str, ...]
    stopped: str | None
    """Why the search ended early, if it did."""
    question: Problem | None = field(compare=False)
    """What was audited. None if it was stopped while the rules were read."""
    untaught: tuple[str, ...] | None = ()
    """The concepts on which no recorded label depends, and no constraint. None if stopped first."""
    doubts: tuple[str, ...] = ()
    """Why one optimum would prove nothing here."""
    summary: tuple[str, ...] = ()
    """Large sets of shortcuts, in words."""

    @classmethod
    def not_begun(cls, options: Options, stopped: str) -> Self:
        """The result of an audit that was stopped before it knew anything."""
        return cls(
            optima=None,
            log10_optima=None,
            exact=False,
            lower_bound=1,
            upper_bound=None,
            shortcut_free=None,
            support="assumed" if options.get("support") is None else "given",
            extractor=options.get("extractor", "declared"),
            encoders=(),
            unseen=(),
            unseen_count=0,
            examples=(),
            values=(),
            assumptions=(),
            left_out=0,
            left_out_examples=(),
            stopped=stopped,
            question=None,
            untaught=None,
        )

    @property
    def _problem(self) -> Problem:
        if self.question is None:
            raise LongwayError(f"the audit ended before it had read the rules: {self.stopped}.")
        return self.question

    @property
    def passes(self) -> bool:
        """What `--strict` asks: proved shortcut-free, with no value unseen."""
        return bool(self.shortcut_free) and not self.unseen_count

    def shortcuts(self) -> Iterator[Shortcut]:
        """Every shortcut, lazily and with no time limit."""
        moves = optima_of(self._problem, Clock(None)).shortcuts()
        return (naming.shortcut_named(self._problem, found) for found in moves)

    def check_map(self, maps: Shortcut | Mapping[str, Mapping[Any, Any]]) -> MapCheck:
        """Whether a map, such as `{"digit": {0: 5, 6: 1}}`, is an optimum. Other values stay."""
        return check_map(optima_of(self._problem, Clock(None)), maps)

    def transfer(self, other: Task, *, time_limit: float | None = DEFAULT_SECONDS) -> Transfer:
        """Whether some shortcut gives a wrong label under other rules on the same concepts."""
        clock = Clock(time_limit)
        rules = as_knowledge(other)
        rules = aligned(self._problem.knowledge, summed(rules).knowledge if rules.priors else rules)
        try:
            with clock.watching():
                rules.require_models()
                return transfer(optima_of(self._problem, clock), rules)
        except STOPS:
            return Transfer(rules.source, harmful=None)

    def to_json(self) -> dict[str, Any]:
        """Plain data. Counts are decimal strings."""
        result = {key: value for key, value in vars(self).items() if key != "question"}
        for key in ("optima", "lower_bound", "upper_bound", "unseen_count"):
            result[key] = None if result[key] is None else integers.digits(result[key])
        return result | {
            "log10_optima": None if self.log10_optima == math.inf else self.log10_optima,
            "examples": [example.to_json() for example in self.examples],
            "values": [dict(vars(status)) for status in self.values],
        }

    @property
    def count(self) -> str:
        """The number of optima, or its bounds, for people."""
        if self.log10_optima is not None:
            return str(Count(self.log10_optima, self.optima))
        lower = f"at least {integers.brief(self.lower_bound or 1)}"
        if self.upper_bound is None:
            return lower
        return f"{lower} and at most {integers.brief(self.upper_bound)}"

    @property
    def marked_count(self) -> str:
        """For a table: the count or its lower bound, with `?` where `doubts` leave it undecided."""
        doubted = self.shortcut_free is None and self.doubts
        return self.count.partition(" and ")[0] + ("?" if doubted else "")

    @property
    def verdict(self) -> str:
        """One sentence."""
        count = f"{self.count} {'optimum' if self.count.split()[-1] == '1' else 'optima'}"
        if self.shortcut_free is None:
            cause = f"no shortcut was found, but {self.doubts[0]}" if self.doubts else self.stopped
            return f"Undecided ({cause}): {count}."
        if not self.shortcut_free:
            bound = f" (a bound: {self.stopped})" if self.stopped and not self.exact else ""
            return f"Shortcuts exist: {count}, the intended map included{bound}."
        scope = " on the values seen" if self.unseen_count else ""
        if self.support == "assumed":
            premise = "if the data has every assumed combination"
            return f"Conditional: no shortcut{scope} {premise} ({count})."
        return f"Shortcut-free{scope}: {count}."

    def __str__(self) -> str:
        unseen = "; ".join(spell(unit, 24) for unit in self.unseen[:10])
        if self.unseen_count > 10:
            unseen += f" and {integers.brief(self.unseen_count - 10)} more"
        findings = list(self.summary)
        if self.untaught:
            findings.append(f"No recorded label depends on {listing(self.untaught)}.")
        doubts = self.doubts if self.shortcut_free is None else ()
        lines = [
            *wrapped([self.verdict]),
            *section("In short", wrapped(findings)),
            *section("No proof", wrapped(no_proof(doubts))),
            *section("Assumptions", wrapped(self.assumptions)),
            *section("Rows left out", self.left_out_examples[:5]),
            *section("Never seen, so never taught", wrapped([unseen] if self.unseen else [])),
        ]
        for number, example in enumerate(self.examples, 1):
            lines += section(f"Shortcut {number}", [str(example)])
        statuses = wrapped(describe_values(self.values)) if self.examples else []
        return "\n".join(lines + section("Values", statuses))


def describe_values(statuses: Sequence[ValueStatus]) -> list[str]:
    lines = []
    free = []
    for name, group in itertools.groupby(statuses, lambda status: status.name):
        members = list(group)
        if all(len(status.confused_with) == len(members) - 1 > 0 for status in members):
            free.append(name)
            continue
        if pinned := [show(status.value) for status in members if status.status == "pinned"]:
            lines.append(f"{name}: {listing(pinned)} pinned")
        for status in members:
            if status.confused_with:
                others = listing([show(value) for value in status.confused_with])
                lines.append(f"{name}: {show(status.value)} can be read as {others}")
    if free:
        lines.insert(0, f"{listing(free)}: any value can be read as any other")
    if (hidden := len(lines) - _MOST_LINES) > 0:
        lines[_MOST_LINES:] = [f"... and {hidden:,} more lines, which --json gives"]
    return lines
