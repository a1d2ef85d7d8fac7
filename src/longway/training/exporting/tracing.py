"""From a module to a `torch.export` program with an open batch, and to its `.pt2` file."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from longway.errors import LongwayError
from longway.nn.reasoning.codec import Batch
from longway.training.exporting.serving import Serving
from longway.training.exporting.signature import KEY, Signature

Program = Any
"""A `torch.export.ExportedProgram`."""
Predict = Callable[[Batch], Batch]

_TRACED_ROWS = 3
"""The tracer takes a size of 0 or 1 for a constant."""
_TESTED_ROWS = (2, 3, 4, 5, 16, 100, 1001, 65_536)


def traced(serving: Serving) -> Program:
    axes = {
        port.name: {
            axis: torch.export.Dim.AUTO
            for axis, size in enumerate(port.shape)
            if isinstance(size, str)
        }
        for port in serving.inputs
    }
    example = serving.example(_TRACED_ROWS)
    serving(example)  # whatever is cached at first use must be real tensors, and not the tracer's
    program = torch.export.export(serving, (example,), dynamic_shapes=(axes,), strict=False)
    _require_open_batch(program)
    # With an example, loading would add the tracer's guards on strides, which a batch of 1 fails.
    # The shapes are checked without one too.
    program.example_inputs = None
    for module in program.graph_module.modules():
        for node in getattr(module, "graph", torch.fx.Graph()).nodes:
            node.meta.pop("stack_trace", None)  # it has this machine's paths
    for tensors in (program.state_dict, program.constants):
        tensors.update({name: _own_copy(tensor) for name, tensor in tensors.items()})
    return program


def _require_open_batch(program: Program) -> None:
    """Test the tracer's assumptions on many batch sizes.

    With a named `Dim` torch would try to prove them, and it refuses some that always hold.
    """
    inputs = program.graph_signature.user_inputs
    for node in program.graph.find_nodes(op="placeholder"):
        if node.name in inputs and not _is_open(node.meta["val"].shape[0]):
            raise LongwayError(
                "it depends on the number of rows, and so does not trace for every batch. In your "
                "own modules, write x.shape[0] for len(x), and do not loop over rows."
            )


def _is_open(rows: int | torch.SymInt) -> bool:
    if isinstance(rows, int) or not rows.node.expr.is_symbol:
        return False
    symbol, shapes = rows.node.expr, rows.node.shape_env
    guards = {shapes.replace(guard.expr) for guard in shapes.guards}
    guards = {guard for guard in guards if guard.free_symbols == {symbol}}
    return all(guard.subs(symbol, size) for guard in guards for size in _TESTED_ROWS)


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
