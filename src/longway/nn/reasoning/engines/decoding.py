"""Finding concepts that satisfy the rules, with no circuit of them all."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.knowledge import deadline
from longway.knowledge.compiler.forms import Forms
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.nn.reasoning.layout import Layout
from longway.nn.reasoning.logspace import with_gumbel

if TYPE_CHECKING:
    from longway.shortcuts.search.repairing import Repairer

_BEAMS = (1, 16, 128, 1024)
_CELLS = 2**22


def drawn(by_slot: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """From `(rows, concepts, values)` log-probabilities, `(rows, concepts, count)` positions."""
    device = generator.device if generator else by_slot.device
    shape = *by_slot.shape[:2], count
    uniform = torch.rand(shape, generator=generator, device=device, dtype=by_slot.dtype)
    cumulative = by_slot.detach().exp().cumsum(2)
    marks = (1 - uniform.to(by_slot.device)) * cumulative[..., -1:]
    return torch.searchsorted(cumulative, marks).clamp(max=by_slot.shape[2] - 1)


def joined(vectors: Tensor, evidence: Tensor) -> Rows:
    """A row over all slots for each of `(rows, concepts, count)` vectors."""
    observed = evidence[:, None].expand(-1, vectors.shape[2], -1)
    return torch.cat([vectors.transpose(1, 2), observed], 2).flatten(0, 1).int().cpu().numpy()


def likeliest(by_slot: Tensor, count: int) -> Tensor:
    """The most likely vectors in order, as `drawn` gives them. A beam is exact for this."""
    scores, steps = by_slot.new_zeros(len(by_slot), 1), []
    values = by_slot.topk(min(count, by_slot.shape[2]))
    for own, positions in zip(values.values.unbind(1), values.indices.unbind(1), strict=True):
        grown = (scores[:, :, None] + own[:, None]).flatten(1)
        scores, kept = grown.topk(min(count, grown.shape[1]))
        steps.append((kept // own.shape[1], positions.gather(1, kept % own.shape[1])))
    beam, columns = torch.arange(scores.shape[1], device=scores.device).expand_as(scores), []
    for parents, positions in reversed(steps):
        columns.append(positions.gather(1, beam))
        beam = parents.gather(1, beam)
    return torch.stack(columns[::-1], 1)


class Decoder:
    """It tries the most likely vectors in turn, which is exact if one of them is valid.

    For the other rows a solver finds a valid vector that is likely, but maybe not the likeliest. A
    black box has no solver, and such a row then keeps its most likely vector, which is not valid.
    """

    def __init__(self, layout: Layout, forms: Forms) -> None:
        self._layout, self._forms = layout, forms

    @cached_property
    def _repairer(self) -> "Repairer | None":
        from longway.shortcuts.search.repairing import Repairer  # most tasks never need the solver

        return None if self._forms.atoms is None else Repairer(self._forms)

    def best(self, logits: Tensor, evidence: Tensor) -> Tensor:
        return self._likely(self._by_slot(logits), evidence.cpu()).to(logits.device)

    def among_likeliest(self, logits: Tensor, evidence: Tensor) -> tuple[Tensor, Tensor]:
        """`best` with no solver, and the rows for which that finds no model."""
        found, waiting = self._first_valid(self._by_slot(logits), evidence.cpu(), None, None)
        return found.to(logits.device), waiting.to(logits.device)

    def sample(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, bool]:
        """By rejection, and whether that sufficed. Other rows decode Gumbel-perturbed logits."""
        by_slot, evidence = self._by_slot(logits), evidence.cpu()
        keys = torch.rand(1, generator=generator, device=generator.device if generator else "cpu")
        random = np.random.default_rng(int(keys.item() * 2**24))
        found, waiting = self._first_valid(by_slot, evidence, generator, random)
        if len(waiting):
            found[waiting] = self._likely(
                with_gumbel(by_slot[waiting], generator), evidence[waiting]
            )
        return found.to(logits.device), not len(waiting)

    def _by_slot(self, logits: Tensor) -> Tensor:
        log_probs = self._layout.log_probabilities(logits.detach().cpu().double())
        return self._layout.by_slot(log_probs.nan_to_num(0, neginf=-torch.inf))

    def _likely(self, by_slot: Tensor, evidence: Tensor) -> Tensor:
        found, waiting = self._first_valid(by_slot, evidence, None, None)
        if len(waiting) and self._repairer is not None:
            for row in waiting.tolist():
                deadline.spend(deadline.STEPS_BETWEEN_CHECKS)
                model = self._repairer.repaired(by_slot[row].numpy(), evidence[row].tolist())
                if model is not None:
                    found[row] = torch.tensor(model)
        return found

    def _first_valid(
        self,
        by_slot: Tensor,
        evidence: Tensor,
        generator: torch.Generator | None,
        random: np.random.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        """A model for each row, and the rows for which none was found.

        With `random`, the vectors are drawn, and so is the label among those that one admits.
        """
        sizes = torch.tensor(self._layout.sizes)
        found = torch.cat([by_slot.argmax(2), evidence.clamp(min=0)], 1).minimum(sizes - 1)
        waiting = torch.ones(len(found), dtype=torch.bool)
        possible = (evidence < sizes[self._layout.concepts :]).all(1)
        for count in _BEAMS:
            size = max(1, _CELLS // (count * max(len(sizes), by_slot.shape[2])))
            for rows in (waiting & possible).nonzero()[:, 0].split(size):
                if not len(rows):
                    continue
                own = by_slot[rows]
                vectors = likeliest(own, count) if random is None else drawn(own, count, generator)
                vectors = vectors.minimum(sizes[: own.shape[1], None] - 1)
                origins, models = self._models(joined(vectors, evidence[rows]), random)
                solved, firsts = np.unique(origins // vectors.shape[2], return_index=True)
                found[rows[solved]] = torch.from_numpy(models[firsts]).long()
                waiting[rows[solved]] = False
        return found, (waiting & possible).nonzero()[:, 0]

    def _models(
        self, rows: Rows, random: np.random.Generator | None
    ) -> tuple[NDArray[np.int64], Rows]:
        origins, models = self._forms.completions(rows, self._layout.labels)
        kept = np.flatnonzero(((rows[origins] == models) | (rows[origins] == UNKNOWN)).all(axis=1))
        if random is not None:
            kept = kept[np.lexsort((random.random(len(kept)), origins[kept]))]
        return origins[kept], models[kept]
