"""Where each value of each slot stands among a circuit's potentials."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.variables import Domain
from longway.nn.reasoning.concepts import log_probability_columns, split_log_probabilities
from longway.nn.reasoning.resident import resident

_WIDE = 1024


def offsets(sizes: Sequence[int]) -> list[int]:
    return [0, *itertools.accumulate(sizes)]


class Layout:
    """Potentials hold the values of each concept, given and label, then each label's 'unknown'.

    *Evidence* is `(rows, givens + labels)` positions, with -1 where one is not known. The position
    just past a slot's values is one that cannot occur.

    Args:
        sizes: those of the givens, and then of the labels.
        kept: for some of those slots, the only positions that get a column.
    """

    def __init__(
        self,
        concepts: Sequence[Domain],
        sizes: Sequence[int],
        labels: int,
        kept: Mapping[int, Sequence[int]] | None = None,
    ) -> None:
        self.domains, self.concepts = list(concepts), len(concepts)
        self.sizes = [*map(len, concepts), *sizes]
        self.labels = range(len(self.sizes) - labels, len(self.sizes))
        self.kept = {
            slot: torch.tensor(own, dtype=torch.long) for slot, own in (kept or {}).items()
        }
        self._places = {s: {p: i for i, p in enumerate(own)} for s, own in (kept or {}).items()}
        self.widths = [len(self._places.get(s, range(size))) for s, size in enumerate(self.sizes)]
        self.starts = offsets(self.widths)
        self.concept_columns = self.starts[self.concepts]
        kinds = itertools.groupby(concepts, lambda domain: (domain.kind == "bool", len(domain)))
        self._concept_runs = [(run[0], len(run)) for run in (list(own) for _, own in kinds)]
        """Neighbouring slots of one kind are dealt with together, in one operation."""
        observed = self.widths[self.concepts :]
        self._observed_runs = [(own, len(list(run))) for own, run in itertools.groupby(observed)]

    @classmethod
    def of(cls, knowledge: Knowledge) -> "Layout":
        domains = [slot.domain for slot in knowledge.slots]
        concepts = len(knowledge.concept_slots)
        sizes = [len(domain) for domain in domains[concepts:]]
        return cls(domains[:concepts], sizes, len(knowledge.label_slots))

    @property
    def wide_slots(self) -> list[int]:
        return [slot for slot in range(self.concepts, len(self.sizes)) if self.sizes[slot] > _WIDE]

    def narrowed(self, used: Mapping[int, Collection[int]]) -> "Layout":
        """With no columns for the values that the rules never give, as in y = "0..999999"."""
        kept = {slot: sorted(own) for slot, own in used.items() if 2 * len(own) < self.sizes[slot]}
        if not kept:
            return self
        return Layout(self.domains, self.sizes[self.concepts :], len(self.labels), kept)

    def place(self, slot: int, position: int) -> int:
        """Among the slot's own columns."""
        return self._places[slot][position] if slot in self._places else position

    def column(self, slot: int, position: int) -> int:
        if position == UNKNOWN:
            return self.starts[-1] + slot - self.labels.start
        return self.starts[slot] + self.place(slot, position)

    def kept_like(self, slot: int, like: Tensor) -> Tensor:
        return resident(self, f"kept {slot}", like, lambda: self.kept[slot])

    def ends(self, like: Tensor) -> Tensor:
        """The place just past the values of each given and label."""
        return resident(self, "ends", like, lambda: self.widths[self.concepts :])

    def placed(self, evidence: Tensor) -> Tensor:
        """`evidence`, with the `place` of each position."""
        for slot in self.kept:
            kept, index = self.kept_like(slot, evidence), slot - self.concepts
            found = evidence[:, index].contiguous()
            places = torch.searchsorted(kept, found).clamp(max=len(kept) - 1)
            places = places.masked_fill(kept[places] != found, len(kept)).masked_fill(found < 0, -1)
            evidence = evidence.select_scatter(places, 1, index)
        return evidence

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """The potentials of the concepts alone."""
        return torch.cat([logits[:, :0], *split_log_probabilities(self._concept_runs, logits)], 1)

    def potentials(self, logits: Tensor, placed: Tensor, *, partial: bool = False) -> Tensor:
        """With `partial`, the place just past a label's values stands for 'unknown'."""
        columns = log_probability_columns(self._concept_runs, logits)
        counts = [count for _, count in self._observed_runs]
        runs = [placed.t()] if len(counts) == 1 else placed.t().split(counts)
        for (width, count), own in zip(self._observed_runs, runs, strict=True):
            places = torch.arange(width, device=own.device).unsqueeze(1)
            # The exclusive or is 0 at the place itself, and negative for -1.
            differing = own ^ places if count == 1 else (own.unsqueeze(1) ^ places).flatten(0, 1)
            columns.append(logits.new_zeros(differing.shape).masked_fill(differing > 0, -math.inf))
        if partial:
            columns.append(self.of_labels(placed == self.ends(placed)).T.to(logits).log())
        return (torch.cat(columns) if len(columns) != 1 else columns[0]).t()

    def of_labels(self, evidence: Tensor) -> Tensor:
        return evidence[:, self.labels.start - self.concepts :]

    def by_slot(self, log_probs: Tensor) -> Tensor:
        """From the concepts' columns to `(rows, concepts, most values)`, padded with -inf."""
        most = max(self.sizes[: self.concepts], default=1)
        if self.concept_columns == most * self.concepts:
            return log_probs.reshape(log_probs.shape[0], self.concepts, most)
        starts = torch.tensor(self.starts[: self.concepts + 1], device=log_probs.device)[:, None]
        columns = starts[:-1] + torch.arange(most, device=log_probs.device)
        return log_probs[:, columns.minimum(starts[1:] - 1)].masked_fill(
            columns >= starts[1:], -math.inf
        )

    def slot_of_columns(self, slots: int, device: torch.device) -> Tensor:
        """For the columns of the first so many slots."""
        owners = [slot for slot in range(slots) for _ in range(self.widths[slot])]
        return torch.tensor(owners, dtype=torch.long, device=device)

    def positions(self, chosen: Tensor) -> Tensor:
        """From a flag on one column of each of the first slots to `(rows, slots)`."""
        slots = self.starts.index(chosen.shape[1])
        own = [self.kept.get(slot, torch.arange(self.widths[slot])) for slot in range(slots)]
        flagged = chosen * torch.cat(own).to(chosen.device)
        found = flagged.new_zeros(chosen.shape[0], slots)
        return found.index_add(1, self.slot_of_columns(slots, chosen.device), flagged)
