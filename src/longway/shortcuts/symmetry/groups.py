"""The optima on classes as a permutation group, found along a stabiliser chain.

A *symmetry* is a permutation of the classes that leaves the rules as they are. An optimum followed
by a symmetry is an optimum. So if a symmetry sends c to d, as many optima send c to d as fix c, and
the count is a product of orbit sizes: one search per candidate, and no enumeration. If every
optimum that the searches meet is a symmetry, that proves that all optima are.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from longway.errors import LimitError
from longway.shortcuts.problem.clock import Clock, deep_recursion
from longway.shortcuts.symmetry.quotient import Indices, Quotient

_DEAD_ENDS = 3000
_CELLS_IN_DEAD_ENDS = 5 * 10**8
_CELLS_PER_CHECK = 2**20
Domains = NDArray[np.bool_]
"""By class, the classes that it may be sent to."""


@dataclass(frozen=True)
class Group:
    order: int
    generators: list[Indices]
    orbits: Indices
    """For each class, the least class of its orbit."""

    @property
    def orbit_sizes(self) -> Indices:
        """For each class."""
        return np.bincount(self.orbits)[self.orbits]

    def images_of(self, pattern: Indices) -> Iterator[Indices]:
        """Lazily, each distinct `pattern[g]` for g in the group, starting with `pattern`."""
        queue, seen = [pattern], {pattern.tobytes()}
        for current in queue:
            yield current
            for moved in (current[generator] for generator in self.generators):
                if moved.tobytes() not in seen:
                    seen.add(moved.tobytes())
                    queue.append(moved)


def pinning(colours: Indices, classes: list[int]) -> Indices:
    """`colours`, with a colour of its own for each of `classes`."""
    result = colours.copy()
    result[classes] = colours.max() + 1 + np.arange(len(classes))
    return result


class Symmetries:
    """Raises `LimitError` if some optimum is no symmetry, or the searches meet many dead ends."""

    def __init__(self, quotient: Quotient, clock: Clock) -> None:
        self._quotient, self._clock = quotient, clock
        self._forbidden = ~quotient.allowed
        self._identity = np.arange(quotient.size)
        self._known = np.zeros((0, quotient.size), np.int64)
        self._random = np.random.default_rng(0)
        self._groups: dict[bytes, Group] = {}
        self._cells = 0  # compared by the last `_narrowed`
        encoders = np.zeros(quotient.size, np.int64)
        for span in quotient.spans:
            encoders[span] = span.start
        with deep_recursion(2 * quotient.size):
            self.whole = self._chain(encoders[:, None] == encoders)

    def preserving(self, colours: Indices) -> Group:
        """The symmetries that send each class to one of the same colour."""
        domains = (colours[:, None] == colours) & (self.whole.orbits[:, None] == self.whole.orbits)
        key = domains.argmax(axis=1).tobytes()
        if key == self.whole.orbits.tobytes():
            return self.whole
        if key not in self._groups:
            with deep_recursion(2 * self._quotient.size):
                self._groups[key] = self._chain(domains)
        return self._groups[key]

    def _chain(self, domains: Domains) -> Group:
        """Fix one class after another. Then, from the last, find the orbit that each had."""
        self._dead_ends = self._wasted = 0
        levels = []
        narrowed = self._narrowed(domains)
        while narrowed is not None and (point := _most_constrained(narrowed)) is not None:
            levels.append((point, narrowed))
            narrowed = self._narrowed(_sending(narrowed, point, point))
        order, generators, orbits = 1, [], self._identity.copy()
        for point, domains in reversed(levels):
            refuted: list[int] = []
            for image in np.flatnonzero(domains[point]).tolist():
                if orbits[image] in orbits[[point, *refuted]]:
                    continue
                if (found := self._symmetry(_sending(domains, point, image), point, image)) is None:
                    refuted.append(image)
                    continue
                generators.append(found)
                for one in np.flatnonzero(orbits != orbits[found]).tolist():
                    ends = orbits[[one, found[one]]]
                    orbits[orbits == ends.max()] = ends.min()
            order *= int((orbits == orbits[point]).sum())
        return Group(order, generators, orbits)

    def _symmetry(self, domains: Domains, point: int, image: int) -> Indices | None:
        """One within `domains`: a known one, or the swap of two classes, or else by search."""
        self._clock.check()
        fitting = domains[self._identity, self._known].all(axis=1)
        if fitting.any():
            known: Indices = self._known[fitting.argmax()]
            return known
        swap = self._identity.copy()
        swap[[point, image]] = image, point
        if domains[image, point] and self._is_symmetry(swap):
            found = swap
        elif (searched := self._search(domains)) is not None:
            found = searched
        else:
            return None
        self._known = np.vstack([self._known, found])
        return found

    def _forbidden_after(self, images: Indices) -> NDArray[np.bool_]:
        """By row, whether the rules forbid its image."""
        moved = self._forbidden
        for axis, span in enumerate(self._quotient.spans):
            moved = moved.take(images[span] - span.start, axis)
        return moved

    def _is_symmetry(self, images: Indices) -> bool:
        one_to_one = len(np.unique(images)) == len(images)
        return one_to_one and np.array_equal(self._forbidden_after(images), self._forbidden)

    def _search(self, domains: Domains) -> Indices | None:
        """An optimum, by backtracking. It must turn out to be a symmetry."""
        narrowed = self._narrowed(domains)
        if narrowed is not None and (point := _most_constrained(narrowed)) is not None:
            images = np.flatnonzero(narrowed[point]).tolist()
            for image in sorted(images, key=lambda image: image != point):
                if (found := self._search(_sending(narrowed, point, image))) is not None:
                    return found
            return None
        if narrowed is not None:
            candidate: Indices = narrowed.argmax(axis=1)
            if self._is_symmetry(candidate):
                return candidate
            if not (self._forbidden_after(candidate) & self._quotient.required).any():
                raise LimitError("some optimum is not a symmetry of the rules")
            self._cells += self._forbidden.size
        self._dead_ends += 1
        self._wasted += self._cells
        if self._dead_ends > _DEAD_ENDS or self._wasted > _CELLS_IN_DEAD_ENDS:
            raise LimitError("the search for symmetries is too long")
        return None

    def _narrowed(self, domains: Domains) -> Domains | None:
        """Forward checking, until no further class is decided. None if one has no image left."""
        domains = domains.copy()
        self._cells = 0
        checked = -1
        while True:
            self._clock.check()
            sizes = domains.sum(axis=1)
            if not sizes.all():
                return None
            if (decided := sizes == 1).sum() == checked:
                break
            checked = decided.sum()
            images = domains.argmax(axis=1)
            for axis, span in enumerate(self._quotient.spans):
                domains[span, span] &= self._conflicts(axis, decided, images) == 0
        return domains

    def _conflicts(self, axis: int, decided: Domains, images: Indices) -> NDArray[np.float32]:
        """By class at `axis` and its image: the rows, decided at the other axes, that then fail.

        Of very many rows it takes a sample. That prunes less, but never wrongly.
        """
        required, forbidden = self._quotient.required, self._forbidden
        rows_per_class = _CELLS_PER_CHECK / required.shape[axis] / required.shape[-1]
        most = math.ceil(rows_per_class ** (1 / max(1, len(self._quotient.spans) - 1)))
        for other, span in enumerate(self._quotient.spans):
            if other != axis:
                points = np.flatnonzero(decided[span])
                if len(points) > most:
                    points = self._random.choice(points, most, replace=False)
                required = required.take(points, other)
                forbidden = forbidden.take(images[span][points] - span.start, other)
        self._cells += required.size
        rows, bans = (
            np.moveaxis(array, axis, 0).astype(np.float32, order="C").reshape(array.shape[axis], -1)
            for array in (required, forbidden)
        )
        return rows @ bans.T


def _most_constrained(domains: Domains) -> int | None:
    """The undecided class with the fewest images, if any."""
    sizes = domains.sum(axis=1)
    undecided = np.flatnonzero(sizes > 1)
    return int(undecided[sizes[undecided].argmin()]) if len(undecided) else None


def _sending(domains: Domains, point: int, image: int) -> Domains:
    result = domains.copy()
    result[point] = False
    result[point, image] = True
    return result
