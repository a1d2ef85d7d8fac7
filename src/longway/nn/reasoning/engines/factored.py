"""The product over parts of the rules, each exact, as if no two shared a concept."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from longway.knowledge.compiler.forms import Forms
from longway.knowledge.exact.choosing import ExactForms, Part
from longway.knowledge.exact.factoring import Factoring, Switch
from longway.knowledge.variables import Domain
from longway.nn.reasoning.engines.base import Engine, Marginals, Masses
from longway.nn.reasoning.engines.decoding import Decoder
from longway.nn.reasoning.layout import Layout
from longway.nn.reasoning.logspace import divided, logsumexp, with_gumbel

Build = Callable[[Layout, ExactForms], Engine]
Query = Callable[[Engine, Tensor, Tensor], Tensor]


class _Alike(nn.Module):
    """Parts of one shape. Their engine takes them all at once, as so many more rows."""

    slots: Tensor
    columns: Tensor

    def __init__(self, layout: Layout, parts: Sequence[Part], build: Build) -> None:
        super().__init__()
        forms = parts[0].shape.forms
        self.count, self.concepts, self._first_observed = (
            len(parts),
            forms.concepts,
            layout.concepts,
        )
        domains = [Domain("int", range(size)) for size in forms.sizes[: forms.concepts]]
        own = Layout(domains, forms.sizes[forms.concepts :], len(forms.labels))
        self.engine = build(own, parts[0].shape)
        self.label_slots = [part.slots[own.labels.start :] for part in parts]
        columns = [
            [c for s in part.slots[: forms.concepts] for c in range(*layout.starts[s : s + 2])]
            for part in parts
        ]
        for name, rows in (("slots", [part.slots for part in parts]), ("columns", columns)):
            self.register_buffer(name, torch.tensor(rows, dtype=torch.long), persistent=False)

    def arguments(self, log_probs: Tensor, evidence: Tensor) -> tuple[Tensor, Tensor]:
        observed = self.slots[:, self.concepts :].to(evidence.device) - self._first_observed
        logits = log_probs[:, self.columns.to(log_probs.device)]
        return logits.flatten(0, 1), evidence[:, observed].flatten(0, 1)

    def by_part(self, result: Tensor) -> Tensor:
        return result.reshape(result.shape[0] // self.count, self.count, *result.shape[1:])


class _Product(nn.Module):
    places: Tensor

    def __init__(self, layout: Layout, parts: Sequence[Part], build: Build) -> None:
        super().__init__()
        by_shape: dict[ExactForms, list[int]] = {}
        for index, part in enumerate(parts):
            by_shape.setdefault(part.shape, []).append(index)
        groups = ([parts[index] for index in own] for own in by_shape.values())
        self._groups = nn.ModuleList(_Alike(layout, own, build) for own in groups)
        order = [index for own in by_shape.values() for index in own]
        places = torch.tensor(order, dtype=torch.long).argsort()
        self.register_buffer("places", places, persistent=False)

    def groups(self) -> Iterator[_Alike]:
        return (group for group in self._groups if isinstance(group, _Alike))

    def forward(self, query: Query, log_probs: Tensor, evidence: Tensor) -> Tensor:
        """`(rows, parts)`."""
        each = [
            g.by_part(query(g.engine, *g.arguments(log_probs, evidence))) for g in self.groups()
        ]
        return torch.cat([log_probs[:, :0], *each], 1).index_select(
            1, self.places.to(log_probs.device)
        )


def _holds(engine: Engine, logits: Tensor, evidence: Tensor) -> Tensor:
    return engine.log_satisfied(logits, evidence, None, partial=False)


class _Switched(nn.Module):
    def __init__(self, layout: Layout, switch: Switch, build: Build) -> None:
        super().__init__()
        self.slot, self.position = switch.slot, switch.position
        self.parts = _Product(layout, switch.parts, build)
        self.negations = _Product(layout, switch.negations, build)
        self._index = switch.slot - layout.concepts

    def forward(self, log_probs: Tensor, evidence: Tensor) -> Tensor:
        """The log mass on each of the label's two values, where the evidence allows it.

        The chance that some part fails is summed over the first that does, so nothing cancels.
        """
        holding = self.parts(_holds, log_probs, evidence)
        before = functional.pad(holding[:, :-1], (1, 0)).cumsum(1)
        both = [logsumexp(self.negations(_holds, log_probs, evidence) + before, 1), holding.sum(1)]
        seen = evidence[:, self._index, None]
        excluded = (seen != torch.arange(2, device=seen.device)) & (seen >= 0)
        return torch.stack(both if self.position else both[::-1], 1).masked_fill(
            excluded, -math.inf
        )


class Factored(Engine):
    def __init__(self, layout: Layout, forms: Forms, factoring: Factoring, build: Build) -> None:
        super().__init__(layout)
        self.exact = factoring.exact
        self.parts = _Product(layout, factoring.parts, build)
        self.switches = nn.ModuleList(_Switched(layout, own, build) for own in factoring.switches)
        groups = [module for module in self.modules() if isinstance(module, _Alike)]
        self.has_mode = self.exact and all(group.engine.has_mode for group in groups)
        self.cells = 1 + sum(group.count * group.engine.cells for group in groups)
        self.description = factoring.description
        self._decoder = Decoder(layout, forms)
        self.approximation = next(filter(None, (g.engine.approximation for g in groups)), None)
        if not self.exact:
            self.overlapping_parts = len(factoring.everything)
            self.approximation = (
                f"Inference is approximate: the loss and the confidences take "
                f"{self.overlapping_parts:,} parts of the rules as independent, though they "
                "share concepts."
            )

    def _total(self, query: Query, logits: Tensor, evidence: Tensor) -> Tensor:
        log_probs = self.layout.log_probabilities(logits)
        total: Tensor = self.parts(query, log_probs, evidence).sum(1)
        for switch in self.switches:
            total = total + logsumexp(switch(log_probs, evidence), 1)
        return total

    def log_prob(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        return self._total(lambda engine, *own: engine.log_prob(*own, generator), logits, evidence)

    def log_satisfied(
        self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None, *, partial: bool
    ) -> Tensor:
        def query(engine: Engine, logits: Tensor, evidence: Tensor) -> Tensor:
            return engine.log_satisfied(logits, evidence, generator, partial=partial)

        return self._total(query, logits, evidence)

    def marginals(
        self, logits: Tensor, evidence: Tensor, *, weighted: bool = True, rough: bool = False
    ) -> Marginals:
        """Each part reweighs the network's probabilities: one round of belief propagation."""
        layout = self.layout
        log_probs = layout.log_probabilities(logits)
        total, concepts, labels = log_probs[:, :0].sum(1), log_probs, dict[int, Masses]()
        for group in self.parts.groups():
            own_logits, own_evidence = group.arguments(log_probs, evidence)
            found = group.engine.marginals(own_logits, own_evidence, weighted=weighted, rough=rough)
            total = total + group.by_part(found.total).sum(1)
            concepts = concepts + _messages(group, found, own_logits, layout)
            labels |= _label_shares(group, found)
        for switch in self.switches:
            assert isinstance(switch, _Switched)
            masses = switch(log_probs, evidence)
            total = total + (own_total := logsumexp(masses, 1))
            labels[switch.slot] = Masses(divided(masses, own_total[:, None]))
            told_to_hold = evidence[:, switch.slot - layout.concepts, None] == switch.position
            for group in switch.parts.groups():
                own_logits, own_evidence = group.arguments(log_probs, evidence)
                found = group.engine.marginals(own_logits, own_evidence, rough=rough)
                concepts = concepts + _messages(group, found, own_logits, layout).where(
                    told_to_hold, 0
                )
        norms = logsumexp(layout.by_slot(concepts), 2)
        concepts = divided(
            concepts, norms[:, layout.slot_of_columns(layout.concepts, norms.device)]
        )
        shares = [labels[slot] for slot in layout.labels]
        masses = [Masses(own.scores + total[:, None], own.positions) for own in shares]
        return Marginals(total, concepts + total[:, None], masses)

    def best(self, logits: Tensor, evidence: Tensor) -> Tensor:
        if not self.exact:
            return self._decoder.best(logits, evidence)
        log_probs = self.layout.log_probabilities(logits)
        alone = self.layout.by_slot(log_probs).argmax(2)
        return self._assembled(lambda engine, *own: engine.best(*own), log_probs, evidence, alone)

    def best_concepts(self, logits: Tensor, evidence: Tensor) -> Tensor:
        if not self.exact:
            return super().best_concepts(logits, evidence)
        log_probs = self.layout.log_probabilities(logits)
        found = self.layout.by_slot(log_probs).argmax(2)
        for group in self.parts.groups():
            if group.concepts:
                own = group.engine.best_concepts(*group.arguments(log_probs, evidence))
                found[:, group.slots[:, : group.concepts].to(found.device)] = group.by_part(own)
        return found

    def sample(self, logits: Tensor, evidence: Tensor, generator: torch.Generator | None) -> Tensor:
        if not self.exact:
            return self._decoder.sample(logits, evidence, generator)[0]
        log_probs = self.layout.log_probabilities(logits)
        alone = with_gumbel(self.layout.by_slot(log_probs), generator).argmax(2)
        return self._assembled(
            lambda e, *own: e.sample(*own, generator), log_probs, evidence, alone
        )

    def _assembled(
        self, query: Query, log_probs: Tensor, evidence: Tensor, alone: Tensor
    ) -> Tensor:
        """A model of each part. A concept in no part keeps its position in `alone`."""
        found = torch.cat([alone, evidence], 1)
        for group in self.parts.groups():
            models = query(group.engine, *group.arguments(log_probs, evidence))
            found[:, group.slots.to(found.device)] = group.by_part(models)
        return found


def _messages(group: _Alike, found: Marginals, prior: Tensor, layout: Layout) -> Tensor:
    """For each column, the sum over the group's parts of log(posterior / prior)."""
    ratios = group.by_part(divided(divided(found.concepts, found.total[:, None]), prior)).flatten(1)
    columns = group.columns.to(ratios.device).flatten()
    return ratios.new_zeros(ratios.shape[0], layout.concept_columns).index_add(1, columns, ratios)


def _label_shares(group: _Alike, found: Marginals) -> dict[int, Masses]:
    shares = {}
    for place, (scores, positions) in enumerate(found.labels):
        by_part = group.by_part(divided(scores, found.total[:, None]))
        wide = None if positions is None else group.by_part(positions.expand_as(scores))
        for index, slots in enumerate(group.label_slots):
            shares[slots[place]] = Masses(
                by_part[:, index], None if wide is None else wide[:, index]
            )
    return shares
