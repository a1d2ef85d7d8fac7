"""Reconstruction with a linear decoder, which is solved for and not learnt."""

from collections.abc import Sequence

import torch
from torch import Tensor

_MEMORY = 0.9
_RIDGE = 1e-4


class Prototypes:
    """Predicts a vector as the sum of one prototype for each of some predicted values.

    The prototypes are the least-squares fit to recent batches. With one group of values they are
    the running means of k-means. Two kinds of input that share a value lie far from its prototype.
    """

    def __init__(self) -> None:
        self._moments: tuple[Tensor, Tensor] | None = None

    def unexplained(self, groups: Sequence[Tensor], targets: Tensor) -> Tensor:
        """The expected squared error, as a share of the targets' variance. It updates the fit.

        Args:
            groups: independent distributions, each `(inputs, values)`.
            targets: `(inputs, features)`.
        """
        chances = torch.cat(list(groups), 1)
        targets = (targets - targets.mean(0)).to(chances)
        prototypes = self._fit([group.detach() for group in groups], targets)
        by_group = _shared_out(prototypes.split([group.shape[1] for group in groups]))
        errors = (targets - chances @ torch.cat(by_group)).square().sum(1)
        for group, own in zip(groups, by_group, strict=True):
            errors = errors + group @ own.square().sum(1) - (group @ own).square().sum(1)
        return errors.mean() / targets.square().sum(1).mean().clamp(min=1e-12)

    def _fit(self, groups: list[Tensor], targets: Tensor) -> Tensor:
        chances = torch.cat(groups, 1)
        # Two values of one group never hold at once.
        within = torch.block_diag(*(torch.diag(group.sum(0)) - group.T @ group for group in groups))
        square = (chances.T @ chances + within) / len(chances)
        cross = chances.T @ targets / len(chances)
        if self._moments is not None:
            square = square.lerp(self._moments[0], _MEMORY)
            cross = cross.lerp(self._moments[1], _MEMORY)
        self._moments = square, cross
        ridge = _RIDGE * torch.eye(len(square), dtype=square.dtype, device=square.device)
        # `solve` would make the host wait for a device, to check what the ridge rules out.
        solved: Tensor = torch.linalg.solve_ex(square + ridge, cross).result
        return solved


def _shared_out(prototypes: Sequence[Tensor]) -> list[Tensor]:
    """Leave each feature mostly to the group that explains it best, as in product quantisation.

    Otherwise every group takes a little of every part of an image, and none reads one part alone.
    """
    if len(prototypes) == 1:
        return list(prototypes)
    centred = [own - own.mean(0) for own in prototypes]
    variances = torch.stack([own.square().mean(0) for own in centred]) + 1e-20
    claims = variances / variances.sum(1, keepdim=True)
    shares = (claims / claims.amax(0)) ** 4
    return [own * share for own, share in zip(centred, shares, strict=True)]
