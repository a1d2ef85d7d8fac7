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
        self._are_vectors = len(self.shapes) > 1 and all(len(own) == 1 for own in self.shapes)

    def join(self, tensors: tuple[Tensor, ...]) -> Tensor:
        """`(rows, columns)`."""
        if self._are_vectors:
            return torch.cat(tensors, 1)
        rows = tensors[0].shape[0]
        if self._are_scalars:
            return torch.cat(tensors).view(len(tensors), rows).t()
        pairs = zip(tensors, self._widths, strict=True)
        matrices = [own if own.dim() == 2 else own.reshape(rows, width) for own, width in pairs]
        return matrices[0] if len(matrices) == 1 else torch.cat(matrices, 1)

    def split(self, columns: Tensor) -> Sequence[Tensor]:
        """The inverse of `join`, from `(columns, rows)`."""
        if self._are_vectors:
            return columns.t().split_with_sizes(self._widths, 1)
        if self._are_scalars:
            return columns.unbind()
        matrix = columns.t()
        pieces = (matrix,) if len(self._widths) == 1 else matrix.split_with_sizes(self._widths, 1)
        pairs = zip(pieces, self.shapes, strict=True)
        return [own if len(shape) == 1 else own.view(len(own), *shape) for own, shape in pairs]
