"""Tensors of several shapes as the columns of one matrix, in as few operations as they allow."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


class Blocks:
    """Each tensor is `(rows, *shape)`, for one of `shapes`."""

    def __init__(self, shapes: Iterable[tuple[int, ...]]) -> None:
        self.shapes = list(shapes)
        self._widths = [math.prod(shape) for shape in self.shapes]
        self._are_scalars = not any(self.shapes)
        self._are_flat = all(len(shape) == 1 for shape in self.shapes)

    def join(self, tensors: Sequence[Tensor]) -> Tensor:
        """`(rows, columns)`."""
        if self._are_scalars:
            return torch.stack(tuple(tensors)).t()
        if not self._are_flat:
            pairs = zip(tensors, self._widths, strict=True)
            tensors = [own.reshape(own.shape[0], width) for own, width in pairs]
        return tensors[0] if len(tensors) == 1 else torch.cat(tuple(tensors), 1)

    def split(self, columns: Tensor) -> Sequence[Tensor]:
        """The inverse of `join`, from `(columns, rows)`."""
        if self._are_scalars:
            return columns.unbind()
        matrix = columns.t()
        pieces = (matrix,) if len(self._widths) == 1 else matrix.split_with_sizes(self._widths, 1)
        if self._are_flat:
            return pieces
        pairs = zip(pieces, self.shapes, strict=True)
        return [own.view(own.shape[0], *shape) for own, shape in pairs]
