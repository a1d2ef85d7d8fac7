"""The ways to divide the concepts among networks."""

from typing import Literal

from longway.knowledge.task import Knowledge
from longway.knowledge.variables import Encoder, Input

Architecture = Literal["declared", "disentangled", "entangled"]


def encoders_of(knowledge: Knowledge, architecture: Architecture) -> list[Encoder]:
    """The task's own encoders, or one per concept, or one for all concepts."""
    if architecture == "declared":
        return knowledge.encoders
    slots = knowledge.shown_slots
    groups = {"all": slots}
    if architecture == "disentangled":
        groups = {knowledge.slots[slot].name: (slot,) for slot in slots}
    return [
        Encoder(name, (Input(name, shown),), tuple(knowledge.slots[slot].domain for slot in shown))
        for name, shown in groups.items()
    ]
