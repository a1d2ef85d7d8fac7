"""The rules in product real logic, as Logic Tensor Networks ground them."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from longway.knowledge.compiler import splitting, terms
from longway.nn.reasoning.reasoner import Reasoner

Formula = tuple[Any, ...]
"""An operator's name, then its operands."""


class RealLogic(nn.Module):
    """The truth of each rule, in 0..1.

    A logical rule is grounded connective by connective: not a = 1 - a, a and b = a·b, and from
    those a or b = a + b - a·b, implies = 1 - a + a·b, and iff as two implications. Anything else is
    an existential over the combinations c that satisfy it: (mean_c (Π_i p(c_i))^p)^(1/p). A circuit
    computes that mean, so the combinations are never listed.
    """

    def __init__(self, reasoner: Reasoner) -> None:
        super().__init__()
        knowledge = reasoner.knowledge
        self.existentials = nn.ModuleList()
        self.formulas = [self._ground(c, reasoner) for c in knowledge.conditions.values()]
        self._concept_columns = reasoner.starts[len(knowledge.concept_slots)]

    def _ground(self, expr: terms.Expr, reasoner: Reasoner) -> Formula:
        if isinstance(expr, int):
            return ("constant", float(expr))
        if isinstance(expr, terms.Is):
            return ("atom", reasoner.starts[expr.first] + expr.position)
        if isinstance(expr, terms.Var) and (position := expr.position(1)) is not None:
            return ("atom", reasoner.starts[expr.first] + position)
        if isinstance(expr, terms.Not):
            return ("not", self._ground(expr.term, reasoner))
        if isinstance(expr, terms.All):
            return ("and", *(self._ground(part, reasoner) for part in expr.children()))
        if sides := splitting.equivalence(expr):
            left, right = (self._ground(side, reasoner) for side in sides[:2])
            return ("iff", left, ("not", right) if sides[2] else right)
        diagram = reasoner.knowledge.compile(expr, sorted(terms.levels(expr)))
        if diagram.empty:
            return ("constant", 0.0)
        self.existentials.append(reasoner.circuit(diagram))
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
