"""Giving other names to the values that a network tells apart, with no change to the network."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from longway.knowledge.variables import Domain
from longway.nn.reasoning.concepts import join_logits, logit_width, split_log_probabilities

Tables = Mapping[tuple[int, tuple[int, ...]], Any]
"""For a concept and some outputs: `(their joint values, its values)`, a tensor or an array."""
_LEAST = 1e-30


class Renaming(nn.Module):
    """A linear map from the probabilities of one encoder's outputs to those of its concepts.

    A concept gets the sum of its tables, each applied to the joint distribution of some outputs. A
    concept with no table is its own output. With no table at all there is no state, so the state
    dict of an encoder that was never renamed holds only its network.
    """

    def __init__(self, domains: Sequence[Domain]) -> None:
        super().__init__()
        self.domains = domains
        self.register_load_state_dict_pre_hook(Renaming._make_room)

    def set(self, tables: Tables) -> None:
        """Replace all tables."""
        self._buffers.clear()
        for (target, sources), table in tables.items():
            name = "_".join(map(str, [target, "from", *sources]))
            self.register_buffer(name, torch.as_tensor(table, dtype=torch.float32).clone())

    @property
    def tables(self) -> dict[tuple[int, tuple[int, ...]], Tensor]:
        return {_parsed(name): table for name, table in self.named_buffers(remove_duplicate=False)}

    def _make_room(self, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        """Take the tables that a state dict has. One that cannot be ours is left as unexpected."""
        own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
        self.set({_parsed(name): table for name, table in own.items() if self._fits(name, table)})

    def _fits(self, name: str, table: Tensor) -> bool:
        try:
            target, sources = _parsed(name)
            joint_values = torch.Size([len(self.domains[source]) for source in sources]).numel()
            return bool(sources) and table.shape == (joint_values, len(self.domains[target]))
        except (ValueError, IndexError):
            return False

    def forward(self, outputs: Tensor) -> Tensor:
        """`(inputs, outputs)`. Whatever follows the logits, such as a style, is passed on."""
        if not self._buffers:
            return outputs
        width = sum(map(logit_width, self.domains))
        log_probs = split_log_probabilities([(d, 1) for d in self.domains], outputs[:, :width])
        renamed: dict[int, Tensor] = {}
        joints: dict[tuple[int, ...], Tensor] = {}
        for (target, sources), table in self.tables.items():
            if sources not in joints:
                joints[sources] = joint_probabilities([log_probs[source] for source in sources])
            part = joints[sources] @ table.to(joints[sources])
            renamed[target] = renamed[target] + part if target in renamed else part
        for target, probabilities in renamed.items():
            log_probs[target] = (probabilities + _LEAST).log()
        logits = join_logits(self.domains, log_probs).to(outputs.dtype)
        return torch.cat([logits, outputs[:, width:]], 1)


def joint_probabilities(log_probs: Sequence[Tensor]) -> Tensor:
    """`(inputs, joint values)` of independent concepts. The last one's value changes fastest."""
    joint = log_probs[0].exp()
    for other in log_probs[1:]:
        joint = (joint[:, :, None] * other.exp()[:, None]).flatten(1)
    return joint


def _parsed(name: str) -> tuple[int, tuple[int, ...]]:
    target, _, sources = name.partition("_from_")
    return int(target), tuple(map(int, sources.split("_")))
