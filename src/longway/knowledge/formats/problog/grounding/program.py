"""A program in ProbLog's database, and the answers that its goals have."""

from collections.abc import Sequence
from typing import Any

from problog.clausedb import ClauseDB
from problog.engine import UnknownClause
from problog.logic import AnnotatedDisjunction, Clause, Constant, Term, Var, is_ground

from longway.errors import listing, suggest
from longway.knowledge.formats.problog.grounding.annotations import Disjunction, read_disjunction
from longway.knowledge.formats.problog.grounding.engine import Engine, counted_formula
from longway.knowledge.formats.problog.grounding.parsing import heads_and_body, read_program
from longway.knowledge.formats.problog.grounding.terms import has_signature, symbols
from longway.knowledge.formats.problog.grounding.tracker import Place, Tracker, brief

LIBRARIES = ("aggregate", "apply", "control", "cut", "lists")
_NO_CUT = "ProbLog has no cut and no ->. Use \\+, or library(cut)."
_HINTS = {"!/0": _NO_CUT, "->/2": _NO_CUT, "*->/2": _NO_CUT}

Node = int | None
"""A node of a ground program: 0 is true, None is false, and a minus sign negates."""


class Program(ClauseDB):
    """No directive is run: the libraries that they ask for are checked, and then loaded.

    In place of its probability, an annotated head carries `choice(disjunction, head, values...)`,
    from which `choice_of` knows it in the ground program.
    """

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.disjunctions: list[Disjunction] = []
        self.predicates: dict[str, None] = {}
        """The signatures that the program itself defines."""
        self.own_queries: list[tuple[Term, Term | None, Place]] = []
        """The goal, the body and the place of each `query/1` clause."""
        self.formula = counted_formula(tracker)
        self._imports: list[tuple[Term, str | None, Place]] = []
        self._goals = 0
        engine = Engine(tracker)
        super().__init__(builtins=engine.get_builtins())
        self.engine = engine
        for statement in read_program(tracker):
            with tracker.explaining("read"):
                self._check(statement)
                self.add_statement(statement)
        while self._imports:
            directive, scope, tracker.at = self._imports.pop(0)
            library, *names = directive.args
            with tracker.explaining("load"):
                self.use_module(library, names[0] if names else None, my_scope=scope)

    def _check(self, statement: Term) -> None:
        """Refuse what only ProbLog's own libraries may do, and note what the program defines."""
        heads, body = heads_and_body(statement)
        if any(type(head) is not Term for head in heads):
            raise self.tracker.error(f"{brief(statement)} is not a fact or a clause.")
        for head in heads:
            if head.signature == "_directive/0":
                self._check_directive(body)
            elif head.signature in ("evidence/1", "evidence/2"):
                raise self.tracker.error(
                    "a task holds no evidence: its rows do. Remove this, and make the atom a "
                    "query, so that it becomes a label whose value a row can give."
                )
            elif head.signature == "query/1":
                self.own_queries.append((head.args[0], body, self.tracker.at))
            else:
                self.predicates[head.signature] = None

    def _check_directive(self, directive: Term) -> None:
        is_import = has_signature(directive, "use_module/1", "use_module/2")
        if is_import and str(directive.args[0]).replace("'", "") in map(_library, LIBRARIES):
            return
        raise self.tracker.error(
            f"the directive {brief(directive)} is not run, and no file or Python is loaded. Only "
            f"use_module(library(NAME)) is allowed, for {listing(LIBRARIES)}."
        )

    def add_statement(self, statement: Term, scope: str | None = None) -> None:
        """Add a statement of the program or of a library."""
        heads, body = heads_and_body(statement)
        if heads[0].signature == "_directive/0":
            self._imports.append((body, scope, self.tracker.at))
            return
        if heads[1:] or heads[0].probability is not None:
            statement = self._tagged(read_disjunction(heads, body, self.tracker), body)
        super().add_statement(statement, scope)

    def _tagged(self, disjunction: Disjunction, body: Term | None) -> Term:
        number = Constant(len(self.disjunctions))
        self.disjunctions.append(disjunction)
        variables = [Var(name) for name in disjunction.variables]
        heads = []
        for index, head in enumerate(disjunction.heads):
            self.tracker.spend(symbols(head) + len(variables))
            heads.append(head.with_probability(Term("choice", number, Constant(index), *variables)))
        if body is None and not heads[1:]:
            return heads[0]
        return AnnotatedDisjunction(heads, Term("true") if body is None else body)

    def choice_of(self, atom: Any) -> tuple[Disjunction, int, dict[str, Term]]:
        """The statement of a ground atom, which of its heads it is, and its variables' values."""
        if atom.probability.functor != "choice":
            raise self.tracker.error(f"{brief(atom.name)} gets its probability inside a goal.")
        number, index, *values = atom.probability.args
        disjunction = self.disjunctions[int(number)]
        if not is_ground(*values):
            self.tracker.at = disjunction.place
            raise self.tracker.error("a variable of this probabilistic clause has no value.")
        return disjunction, int(index), dict(zip(disjunction.variables, values, strict=True))

    def solve(self, goal: Term, variables: Sequence[str]) -> list[tuple[Sequence[Term], Node]]:
        """The values of `variables` in each answer to `goal`, and the node of its proofs."""
        self._goals += 1
        head = Term(f"$goal {self._goals}", *map(Var, variables))
        unbound = range(-1, -1 - len(variables), -1)
        with self.tracker.explaining("ground"):
            self.add_clause(Clause(head, goal))
            try:
                answers = self.engine.call(head.with_args(*unbound), self, self.formula)
            except UnknownClause as error:
                signature = error.signature.replace("'", "")
                hint = _HINTS.get(signature) or suggest(signature, self.predicates)
                raise self.tracker.error(f"{brief(signature)} has no clauses. {hint}") from None
        return [(values, node) for values, node in answers if node is not None]


def _library(name: str) -> str:
    return f"library({name})"
