"""The rules in product real logic, as Logic Tensor Networks ground them."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from longway.errors import LongwayError
from longway.knowledge import Knowledge
from longway.knowledge.compiler import splitting, terms
from longway.knowledge.diagram.weighting import unweighted
from longway.nn.reasoning.diagrams.circuit import Circuit
from longway.nn.reasoning.layout import Layout

Formula = tuple[Any, ...]
"""An operator's name, then its operands."""


class RealLogic(nn.Module):
    """The truth of each rule, in 0..1.

    A logical rule is grounded connective by connective: not a = 1 - a, a and b = a·b, and from
    those a or b = a + b - a·b, implies = 1 - a + a·b, and iff as two implications. Anything else is
    an existential over the combinations c that satisfy it: (mean_c (Π_i p(c_i))^p)^(1/p). A circuit
    computes that mean, so the combinations are never listed.
    """

    def __init__(self, knowledge: Knowledge, layout: Layout) -> None:
        super().__init__()
        if not knowledge.forms.readable:
            raise LongwayError("ltn grounds written rules, and cannot use a black-box function.")
        self._knowledge, self._layout = knowledge, layout
        self.existentials = nn.ModuleList()
        self.formulas = [self._ground(c) for c in knowledge.conditions.values()]
        self._concept_columns = layout.concept_columns

    def _ground(self, expr: terms.Expr) -> Formula:
        if isinstance(expr, int):
            return ("constant", float(expr))
        if isinstance(expr, terms.Is):
            return ("atom", self._layout.starts[expr.first] + expr.position)
        if isinstance(expr, terms.Var) and (position := expr.position(1)) is not None:
            return ("atom", self._layout.starts[expr.first] + position)
        if isinstance(expr, terms.Not):
            return ("not", self._ground(expr.term))
        if isinstance(expr, terms.All):
            return ("and", *(self._ground(part) for part in expr.children()))
        if sides := splitting.equivalence(expr):
            left, right = (self._ground(side) for side in sides[:2])
            return ("iff", left, ("not", right) if sides[2] else right)
        diagram = self._knowledge.compile(expr, sorted(terms.levels(expr)))
        if diagram.empty:
            return ("constant", 0.0)
        self.existentials.append(Circuit(unweighted(diagram), self._layout.column))
        return ("exists", len(self.existentials) - 1)

    def forward(self, potentials: Tensor, p: float) -> Tensor:
        """From a distribution's potentials to truths of shape `(rows, rules)`."""
        concepts, evidence = potentials.tensor_split([self._concept_columns], dim=1)
        powered = torch.cat([concepts * p, evidence], 1)
        counting = torch.cat([torch.zeros_like(concepts), evidence.detach()], 1)

        def truth(formula: Formula) -> Tensor:
            operator, *operands = formula
            if operator == "constant":
                return potentials.new_full(potentials.shape[:1], operands[0])
            if operator == "atom":
                return potentials[:, operands[0]].exp()
            if operator == "exists":
                circuit = self.existentials[operands[0]]
                count = circuit(counting)
                mean: Tensor = circuit(powered) - count.masked_fill(count == -math.inf, 0)
                return (mean / p).exp()
            first, *rest = map(truth, operands)
            if operator == "not":
                return 1 - first
            if operator == "iff":
                return (1 - first + first * rest[0]) * (1 - rest[0] + first * rest[0])
            return torch.stack([first, *rest]).prod(0)

        return torch.stack([truth(f) for f in self.formulas or [("constant", 1.0)]], dim=1)
