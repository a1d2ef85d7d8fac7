"""Random changes to inputs that should leave their concepts alone."""

import torch
from torch import Tensor
from torch.nn import functional


def noisy(features: Tensor) -> Tensor:
    """Add a tenth of each feature's standard deviation in the batch."""
    return features + 0.1 * features.std(0) * torch.randn_like(features)


def retimed(spectrograms: Tensor) -> Tensor:
    """Play `(N, bands, frames)` up to 15% faster or slower, and a little later, at its pitch."""
    frames, device = spectrograms.shape[-1], spectrograms.device
    speed, delay = torch.rand(2, len(spectrograms), 1, device=device).to(spectrograms)
    times = torch.arange(frames, device=device).to(spectrograms) * (0.85 + 0.3 * speed) - 4 * delay
    padded = functional.pad(spectrograms, (1, 1))
    nearest = (times.round().long() + 1).clamp(0, frames + 1)
    return padded.gather(2, nearest[:, None].expand_as(spectrograms))


def warped(images: Tensor) -> Tensor:
    """Turn by up to 14°, scale by 12%, shear by 0.2 and shift by 7%. No flip and no recolouring."""
    draws = torch.rand(5, len(images), device=images.device, dtype=images.dtype) * 2 - 1
    turn, scale, shear = draws[0] * 0.25, 1 + draws[1] * 0.12, draws[2] * 0.2
    aspect = images.shape[-2] / images.shape[-1]
    cos, sin = scale * turn.cos(), scale * turn.sin()
    rows = [cos, (shear - sin) * aspect, draws[3] * 0.14, sin / aspect, cos, draws[4] * 0.14]
    # As affine_grid, which is slower: it copies the pixel centres for every image.
    pixels = (torch.arange(side, device=images.device).to(images) for side in images.shape[2:])
    y, x = ((2 * along + 1) / len(along) - 1 for along in pixels)
    centres = functional.pad(torch.cartesian_prod(y, x).flip(1), (0, 1), value=1)
    grid = (
        (torch.stack(rows, 1).view(-1, 3) @ centres.T)
        .view(-1, 2, len(y), len(x))
        .permute(0, 2, 3, 1)
    )
    if images.is_mps:  # where older versions of torch have no border padding
        inside = grid.clamp(centres[0, :2], centres[-1, :2])
        return functional.grid_sample(images, inside, align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
