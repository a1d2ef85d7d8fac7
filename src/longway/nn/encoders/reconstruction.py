"""The reconstruction penalty: concepts and style must together explain the input."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from longway.errors import DataError
from longway.nn.encoders.modality import Pictures, of_bare_tensors
from longway.nn.encoders.networks import mlp
from longway.nn.encoders.perception import Perception, per_input


class Reconstruction(nn.Module):
    """The error per pixel or feature of decoding the inputs, plus `beta` KL(style ‖ N(0, 1)).

    A decoder sees a sample of the style and a straight-through Gumbel-softmax sample of the
    concepts. Images in 0..1 are scored by cross-entropy, and other inputs by squared error.

    Args:
        perception: built with `shapes`, and with `style` above 0.
        decoder: from the styles and concepts of all inputs to all inputs, joined along their last
            axis. By default each encoder gets an MLP, which decodes its inputs one at a time.
    """

    def __init__(
        self, perception: Perception, *, decoder: nn.Module | None = None, beta: float = 0.1
    ) -> None:
        super().__init__()
        shapes = [shape for shape in perception.shapes if shape is not None]
        if not perception.style or not shapes:
            raise DataError("reconstruction needs a Perception built with shapes and style > 0.")
        self.encoders, self.widths, self.style = (
            perception.encoders,
            perception.widths,
            perception.style,
        )
        self.beta, self.joint = beta, decoder is not None
        self.pictures = [
            isinstance(modality or of_bare_tensors(shape), Pictures)
            for modality, shape in zip(perception.modalities, shapes, strict=True)
        ]
        self.decoders = nn.ModuleList(
            [decoder]
            if decoder is not None
            else [
                mlp(self.style + sum(widths), math.prod(shape), (256,))
                for widths, shape in zip(self.widths, shapes, strict=True)
            ]
        )

    def forward(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Tensor:
        """`inputs` are from `Perception.gather`, and `outputs` from `Perception.encode`."""
        if not all(stack.is_floating_point() for stack in inputs):
            raise DataError("strings and token ids cannot be reconstructed.")
        codes, divergences = [], []
        for output, widths in zip(outputs, self.widths, strict=True):
            *logits, mean, log_variance = output.split([*widths, self.style, self.style], 1)
            style = mean + torch.randn_like(mean) * (log_variance / 2).exp()
            codes.append(torch.cat([style, *map(_one_hot_sample, logits)], 1))
            divergences.append((mean**2 + log_variance.exp() - 1 - log_variance).mean() / 2)
        if self.joint:
            codes, inputs = [self._joined(codes)], [self._joined(inputs)]
        errors = [
            _error(decoder(codes[i]).reshape(inputs[i].shape), inputs[i], picture=self.pictures[i])
            for i, decoder in enumerate(self.decoders)
        ]
        return torch.stack(errors).mean() + self.beta * torch.stack(divergences).mean()

    def _joined(self, stacks: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.encoders, stacks, strict=True)
        return torch.cat(
            [part for encoder, stack in pairs for part in per_input(encoder, stack)], -1
        )


def _one_hot_sample(logits: Tensor) -> Tensor:
    if logits.shape[1] == 1:
        return functional.gumbel_softmax(functional.pad(logits, (1, 0)), hard=True)[:, 1:]
    return functional.gumbel_softmax(logits, hard=True)


def _error(decoded: Tensor, target: Tensor, *, picture: bool) -> Tensor:
    squared = functional.mse_loss(decoded, target) / target.var(correction=0).clamp(min=1e-12)
    if not picture:
        return squared
    in_range = (target.min() >= 0) & (target.max() <= 1)
    return functional.binary_cross_entropy_with_logits(decoded, target).where(in_range, squared)
