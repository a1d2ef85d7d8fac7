"""Random changes to inputs that should leave their concepts alone."""

import torch
from torch import Tensor
from torch.nn import functional

from longway.nn.encoders.networks import is_image


def augment(inputs: Tensor, share: float = 1) -> Tensor:
    """Images get a small affine warp, other real inputs a little noise, and integers nothing.

    Args:
        share: the chance that an input is changed at all.
    """
    if not inputs.is_floating_point() or len(inputs) < 2:
        return inputs
    if share < 1:
        chosen = torch.rand(len(inputs), *[1] * (inputs.dim() - 1), device=inputs.device) < share
        return torch.where(chosen, augment(inputs), inputs)
    if is_image(tuple(inputs.shape[1:])):
        return _warp(inputs)
    return inputs + 0.1 * inputs.std(0) * torch.randn_like(inputs)


def _warp(images: Tensor) -> Tensor:
    """Turn by up to 14°, scale by 12%, shear by 0.2 and shift by 7%. No flip and no recolouring."""
    draws = torch.rand(5, len(images), device=images.device, dtype=images.dtype) * 2 - 1
    turn, scale, shear = draws[0] * 0.25, 1 + draws[1] * 0.12, draws[2] * 0.2
    aspect = images.shape[-2] / images.shape[-1]
    cos, sin = scale * turn.cos(), scale * turn.sin()
    rows = [cos, (shear - sin) * aspect, draws[3] * 0.14, sin / aspect, cos, draws[4] * 0.14]
    # As affine_grid, which is slower: it copies the pixel centres for every image.
    y, x = ((2 * torch.arange(side).to(images) + 1) / side - 1 for side in images.shape[2:])
    centres = functional.pad(torch.cartesian_prod(y, x).flip(1), (0, 1), value=1)
    grid = (
        (torch.stack(rows, 1).view(-1, 3) @ centres.T)
        .view(-1, 2, len(y), len(x))
        .permute(0, 2, 3, 1)
    )
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
