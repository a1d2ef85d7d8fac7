"""The optima where they are the symmetries of the rules, with any choice within each class."""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.shortcuts.optima.counts import Count
from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.problem.problem import Joint, Unit
from longway.shortcuts.search.relations import mask_of
from longway.shortcuts.symmetry.groups import Group, Symmetries
from longway.shortcuts.symmetry.quotient import Indices, Quotient, quotient_of

_FEWEST_UNITS = 13  # of the largest encoder. With fewer, the other ways to count are quick.
_MOST_PATTERNS = 20_000
Masks = tuple[int, ...]
"""For each output of a unit, the positions that the annotations leave to it."""


@dataclass(frozen=True)
class Optima:
    """An optimum is a symmetry from `group`, and for each unit a value in its class's image."""

    group: Group
    colours: Indices
    """The annotations keep each class among those of its colour."""
    ways: NDArray[Any]
    """By class and its image: in how many ways its units can be sent there."""


class Symmetric(Factored):
    """Tries symmetry first. Where some optimum is not of this form, it is `Factored`."""

    @cached_property
    def _quotient(self) -> Quotient:
        return quotient_of(self.problem)

    @cached_property
    def symmetries(self) -> Symmetries | None:
        """Those of the problem without annotations, if they account for all its optima."""
        largest = max(map(self.seen, range(len(self.problem.encoders))))
        if largest >= _FEWEST_UNITS and len(self.problem.supports) == 1:
            with contextlib.suppress(LimitError):
                return Symmetries(self._quotient, self.clock)
        return None

    @cached_property
    def members(self) -> list[list[Unit]]:
        """The units of each class."""
        members: list[list[Unit]] = [[] for _ in range(self._quotient.size)]
        for unit in self.unknowns.first:
            members[self._quotient.class_of[unit.encoder][unit.joint]].append(unit)
        return members

    def _masks(self, unit: Unit) -> Masks:
        return tuple(self.unknowns.domains[v] for v in self.unknowns.variables_of(unit))

    def _permitted(self, encoder: int, masks: Masks) -> NDArray[np.bool_]:
        """By joint value, whether `masks` leave it."""
        domains = self.problem.encoders[encoder].domains
        axes = (
            np.array([mask >> p & 1 for p in range(len(domain))], bool)
            for mask, domain in zip(masks, domains, strict=True)
        )
        return reduce(np.logical_and.outer, axes)

    def _images(self, unit: Unit, point: int) -> list[Joint]:
        """The joint values of class `point` that annotations leave to `unit`, itself first."""
        masks = self._masks(unit)
        joints = (other.joint for other in self.members[point])
        kept = [j for j in joints if all(m >> p & 1 for m, p in zip(masks, j, strict=True))]
        return sorted(kept, key=lambda joint: joint != unit.joint)

    def can_move_within_class(self, unit: Unit) -> bool:
        class_of = self._quotient.class_of[unit.encoder]
        permitted = self._permitted(unit.encoder, self._masks(unit))
        return bool((class_of[permitted] == class_of[unit.joint]).sum() > 1)

    @cached_property
    def optima(self) -> Optima | None:
        return self.holding(())

    @property
    def is_group(self) -> bool:
        """Whether the optima are just the symmetries, as each class has one unit."""
        return self.optima is not None and len(self.members) == len(self.unknowns.first)

    def holding(self, pinned: Collection[Unit]) -> Optima | None:
        """The optima that leave `pinned` unchanged, if they have this form."""
        if self.symmetries is None:
            return None
        with contextlib.suppress(LimitError):
            ways = self._ways(set(pinned))
            orbits = self.symmetries.whole.orbits
            reach = (ways != 0) & (orbits[:, None] == orbits)
            # If `reach` is transitive, a permutation within it keeps to its cycles.
            if np.array_equal(reach.astype(np.float32) @ reach > 0, reach):
                colours = (reach & reach.T).argmax(axis=1)
                return Optima(self.symmetries.preserving(colours), colours, ways)
        return None

    def _ways(self, pinned: set[Unit]) -> NDArray[Any]:
        sizes = np.array([len(units) for units in self.members])
        ways = np.ones((len(sizes), len(sizes)), object)
        for point, units in enumerate(self.members):
            self.clock.check()
            encoder, class_of = units[0].encoder, self._quotient.class_of[units[0].encoder]
            kinds = Counter(
                tuple(1 << p for p in unit.joint) if unit in pinned else self._masks(unit)
                for unit in units
            )
            for masks, copies in kinds.items():
                permitted = self._permitted(encoder, masks)
                choices = np.bincount(class_of[permitted & (class_of >= 0)], minlength=len(sizes))
                if not self.problem.reconstruction:
                    ways[point] *= choices.astype(object) ** copies
                elif len(units) == 1 or permitted.all() or permitted.sum() == 1:
                    fits = (choices > 0) & (sizes == len(units))
                    ways[point] *= fits.astype(object) * math.factorial(copies)
                else:
                    raise LimitError("units that are annotated in part compete for values")
        return ways

    def count(self, pinned: Collection[Unit] = ()) -> Count:
        optima = self.holding(pinned) if pinned else self.optima
        if optima is None:
            return super().count(pinned)
        group, ways = optima.group, optima.ways
        self.at_least = max(self.at_least, group.order)
        # The ways depend on a symmetry only through the kind of class that each class is sent to.
        kinds: dict[tuple[int, ...], int] = {}
        columns = np.where(group.orbits[:, None] == group.orbits, ways, 0).T.tolist()
        pattern = np.array([kinds.setdefault(tuple(c), point) for point, c in enumerate(columns)])
        patterns = list(itertools.islice(group.images_of(pattern), _MOST_PATTERNS + 1))
        if len(patterns) > _MOST_PATTERNS:
            return super().count(pinned)
        total = 0
        for images in patterns:
            self.clock.check()
            total += math.prod(ways[np.arange(len(images)), images])
        return Count.of(total * (group.order // len(patterns)))

    def _find_feasible(self) -> list[int]:
        if self.optima is None:
            return super()._find_feasible()
        orbits = self.optima.group.orbits
        feasible = []
        found: dict[tuple[int, Masks], list[int]] = {}
        for unit in self.unknowns.first:
            class_of = self._quotient.class_of[unit.encoder]
            orbit, masks = orbits[class_of[unit.joint]], self._masks(unit)
            if (orbit, masks) not in found:
                self.clock.check()
                images = self._permitted(unit.encoder, masks) & (class_of >= 0)
                images &= orbits[class_of] == orbit
                if self.problem.reconstruction:
                    images = self._without_held(unit, images)
                found[orbit, masks] = [mask_of(set(axis.tolist())) for axis in np.nonzero(images)]
            feasible += found[orbit, masks]
        return feasible

    def _without_held(self, unit: Unit, images: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Under reconstruction, a unit that is annotated denies its value to the others."""
        held = [other for other in self.held if other.encoder == unit.encoder and other != unit]
        for other in held:
            images[other.joint] = False
        return images

    @cached_property
    def held(self) -> set[Unit]:
        """The units that are annotated in full."""
        return {u for u in self.unknowns.first if all(m.bit_count() == 1 for m in self._masks(u))}

    def _searched(self, known: Collection[tuple[int, ...]]) -> Iterator[list[int]]:
        if self.optima is None:
            yield from super()._searched(known)
            return
        units = list(itertools.chain(*self.members))
        for symmetry in self.optima.group.images_of(np.arange(len(self.members))):
            for images in self._choices(symmetry.tolist()):
                yield self.unknowns.assignment(dict(zip(units, images, strict=True)))

    def _choices(self, symmetry: Sequence[int]) -> Iterator[list[Joint]]:
        """Every way to send each unit into the image of its class: an odometer over the classes."""
        wheels = [self._within(point, image) for point, image in enumerate(symmetry)]
        current = [next(wheel) for wheel in wheels]
        while True:
            self.clock.check()
            yield list(itertools.chain(*current))
            for point, wheel in enumerate(wheels):
                if (turned := next(wheel, None)) is not None:
                    current[point] = turned
                    break
                wheels[point] = self._within(point, symmetry[point])
                current[point] = next(wheels[point])
            else:
                return

    def _within(self, point: int, image: int) -> Iterator[Sequence[Joint]]:
        units = self.members[point]
        if not self.problem.reconstruction:
            yield from itertools.product(*(self._images(unit, image) for unit in units))
            return
        vacant = [other.joint for other in self.members[image] if other not in self.held]
        for order in map(iter, itertools.permutations(vacant)):
            yield [unit.joint if unit in self.held else next(order) for unit in units]
