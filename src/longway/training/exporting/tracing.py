"""From a module to a `torch.export` program with an open batch, and to its `.pt2` file."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from longway.nn.reasoning.codec import Batch
from longway.training.exporting.serving import Serving
from longway.training.exporting.signature import KEY, Signature

Program = Any
"""A `torch.export.ExportedProgram`."""
Predict = Callable[[Batch], Batch]

_TRACED_ROWS = 3
"""The tracer takes a size of 0 or 1 for a constant."""


def traced(serving: Serving) -> Program:
    batch = torch.export.Dim("batch")
    axes = {
        port.name: {
            axis: batch if size == "batch" else torch.export.Dim.AUTO
            for axis, size in enumerate(port.shape)
            if isinstance(size, str)
        }
        for port in serving.inputs
    }
    example = serving.example(_TRACED_ROWS)
    serving(example)  # whatever is cached at first use must be real tensors, and not the tracer's
    program = torch.export.export(serving, (example,), dynamic_shapes=(axes,), strict=False)
    # With an example, loading would add the tracer's guards on strides, which a batch of 1 fails.
    # The shapes are checked without one too.
    program.example_inputs = None
    for module in program.graph_module.modules():
        for node in getattr(module, "graph", torch.fx.Graph()).nodes:
            node.meta.pop("stack_trace", None)  # it has this machine's paths
    for tensors in (program.state_dict, program.constants):
        tensors.update({name: _own_copy(tensor) for name, tensor in tensors.items()})
    return program


def _own_copy(tensor: Tensor) -> Tensor:
    """It needs no gradient, and has its own storage: the archive fails on NumPy's empty arrays."""
    copy = tensor.detach().clone()
    return nn.Parameter(copy, requires_grad=False) if isinstance(tensor, nn.Parameter) else copy


def write_pt2(program: Program, signature: Signature, path: Path) -> Predict:
    """Returns what the file computes, once it has been read back."""
    content = io.BytesIO()  # with a path, the archive would be named after the scratch file
    torch.export.save(program, content, extra_files={KEY: signature.stored()})
    path.write_bytes(content.getbuffer())
    module: Predict = torch.export.load(path).module()
    return module
