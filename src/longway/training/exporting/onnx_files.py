"""From a `torch.export` program to an ONNX file. It needs the extra `onnx`."""

from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnxscript import ir, optimizer
from onnxscript import opset18 as op

from longway.nn.reasoning.codec import Batch
from longway.training.exporting.signature import KEY, Signature
from longway.training.exporting.tracing import Predict, Program

_OPSET = 18
"""The first whose scatter can take a maximum."""
_FATAL_ONLY = 4


def write_onnx(program: Program, signature: Signature, path: Path) -> Predict:
    """Returns what the file computes under ONNX Runtime."""
    aten = torch.ops.aten
    own = {
        aten.index_add.default: _index_add,
        aten.log_sigmoid.default: _log_sigmoid,
        aten.searchsorted.Tensor: _searchsorted,
    }
    model = torch.onnx.export(
        program,
        dynamo=True,
        opset_version=_OPSET,
        custom_translation_table=own,
        optimize=False,  # its rewriting takes x + 1e-30 for x, which makes a logarithm -inf
        verbose=False,
    ).model
    optimizer.inline(model)
    optimizer.fold_constants(model)
    optimizer.remove_unused_nodes(model)
    _name(model, signature)
    model.metadata_props[KEY] = signature.stored()
    path.write_bytes(ir.to_proto(model).SerializeToString())

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in signature.outputs]

    def predict(batch: Batch) -> Batch:
        found = session.run(names, {name: own.numpy() for name, own in batch.items()})
        return dict(zip(names, map(torch.from_numpy, found), strict=True))

    return predict


def _name(model: Any, signature: Signature) -> None:
    """Give the inputs and outputs their names, which no other value may then have."""
    graph = model.graph
    ports = [*signature.inputs, *signature.outputs]
    values = [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    for number, value in enumerate(values):
        value.name = value.name and f"/{number}/{value.name}"
    for value, port in zip([*graph.inputs, *graph.outputs], ports, strict=True):
        value.name, value.shape, value.doc_string = (
            port.name,
            ir.Shape(port.shape),
            port.description,
        )
    for part in (graph, *graph, *values, *graph.inputs):
        part.metadata_props.clear()  # the exporter's notes, which are larger than the graph


# Where the exporter has no translation, or one that is not exact


def _index_add(self: Any, dim: int, index: Any, source: Any, alpha: float = 1) -> Any:
    """The usual ScatterND loses updates on several threads, if an index comes twice."""
    rank = len(self.shape)
    shape = [-1 if axis == dim % rank else 1 for axis in range(rank)]
    places = op.Expand(op.Reshape(index, op.Constant(value_ints=shape)), op.Shape(source))
    if alpha != 1:
        source = op.Mul(source, op.CastLike(alpha, source))
    return op.ScatterElements(self, places, source, axis=dim, reduction="add")


def _log_sigmoid(self: Any) -> Any:
    """The usual log(sigmoid(x)) is -inf from about x = -18, which would rule a value out."""
    zero, one = op.CastLike(0.0, self), op.CastLike(1.0, self)
    return op.Sub(op.Min(self, zero), op.Log(op.Add(one, op.Exp(op.Neg(op.Abs(self))))))


def _searchsorted(sorted_sequence: Any, self: Any, right: bool = False) -> Any:
    """Binary search in a table of one axis, with the loop unrolled."""
    (size,) = sorted_sequence.shape
    found = op.Expand(op.Constant(value_int=0), op.Shape(self))
    for bit in reversed(range(size.bit_length())):
        further = op.Min(op.Add(found, op.Constant(value_int=2**bit)), op.Constant(value_int=size))
        entry = op.Gather(sorted_sequence, op.Sub(further, op.Constant(value_int=1)))
        found = op.Where((op.LessOrEqual if right else op.Less)(entry, self), further, found)
    return found
