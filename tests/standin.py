"""A stand-in for an accelerator. It computes on the CPU, and refuses what a real device would.

    with StandIn("cuda") as device:
        x = torch.ones(3, device="cuda")
        x + torch.ones(3)  # raises
        with device.counting() as traffic:
            x.sum().item()  # adds to traffic.waits

A tensor is on the device if its storage carries a mark, so views and parameters follow by
themselves. Tensors stay plain `Tensor`s, and no dispatch mode is active between calls. With a
subclass or such a mode, longway would take the path that it keeps for tracers, and not a GPU's.

It shows where tensors are, and nothing of a real device's kernels, rounding or speed. Calls are
checked as Python makes them: torch's own backward formulas are trusted, and other threads are not
seen. Random numbers come from the CPU's generator, so that results can be compared with the CPU's.
"""

import contextlib
import sys
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CPU = torch.device("cpu")
_NOT_CALLERS = (str(Path(torch.__file__).parent), __file__)

#: These take nothing but a shape or a type from their other tensors.
_SHAPE_ONLY = {"expand_as", "view_as", "reshape_as", "is_same_size", "result_type"}
#: These work across devices.
_UNCHECKED = {"_has_compatible_shallow_copy_type", "_parse_to", "is_set_to"}
#: These take no CPU scalar beside a device's tensors, as arithmetic does.
_NO_SCALARS = {"cat", "concat", "stack", "hstack", "vstack", "index_select", "gather", "equal"}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}


@dataclass
class Traffic:
    """Between the host and the device. Each entry is `FILE:LINE call`."""

    waits: list[str] = field(default_factory=list)
    """Host synchronisations: the host needs a value, or a shape that depends on values."""
    uploads: list[str] = field(default_factory=list)
    """Copies from the host. CUDA makes the host wait for these too, unless memory is pinned."""


class StandIn(TorchFunctionMode):
    """While it is entered, the device `name` exists: "cuda" or "mps".

    As "mps" it also refuses float64, and what some supported version of torch gets wrong there.
    """

    def __init__(self, name):
        super().__init__()
        self.name, self.device = name, torch.device(name, 0)
        self._traffic, self._patches = None, contextlib.ExitStack()

    def __enter__(self):
        module, backward = getattr(torch, self.name), BackwardCFunction.apply
        for patch in (
            mock.patch.object(module, "get_rng_state", lambda *_: torch.get_rng_state()),
            mock.patch.object(module, "set_rng_state", lambda s, *_: torch.set_rng_state(s)),
            mock.patch.object(BackwardCFunction, "apply", lambda *a: self._backward(backward, *a)),
        ):
            self._patches.enter_context(patch)
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.close()
        return super().__exit__(*error)

    def generator(self, seed):
        """As `torch.Generator(device).manual_seed(seed)`."""
        generator = type("Generator", (torch.Generator,), {"device": self.device})()
        generator.manual_seed(seed)
        return generator

    @contextlib.contextmanager
    def counting(self):
        self._traffic = Traffic()
        try:
            yield self._traffic
        finally:
            self._traffic = None

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__":
            return self._attribute(func, args[0])
        if name == "__set__" or name in _UNCHECKED or name in _SHAPE_ONLY:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(name, args[0], args[1:], kwargs)
        if name in ("backward", "grad"):
            return self._differentiated(func, args, kwargs)
        if name == "__deepcopy__":
            return self._placed(func(*args), is_there(args[0]))
        if name in _FROM_DATA or kwargs.get("device") is not None:
            return self._made(func, args, kwargs)
        tensors = list(_tensors((args, kwargs)))
        there = [is_there(tensor) for tensor in tensors]
        self._check_generator(kwargs.get("generator"), any(there))
        if not any(there):
            return func(*args, **kwargs)
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy.")
        if name in ("numpy", "tolist", "__repr__", "__format__"):
            self._count("waits", name)
        if name == "copy_":
            if there[0] != there[-1]:
                self._count("uploads" if there[0] else "waits", name)
            return func(*args, **kwargs)
        if name in _INDEXING:
            self._check_indexing(name, *args[:3])
            return self._placed(self._run(func, args, kwargs), there[0])
        if not all(there):
            self._check_mixing(name, tensors, there, kwargs)
        if self.name == "mps":
            _check_for_mps(name, args, kwargs)
        return self._placed(self._run(func, args, kwargs), name not in ("arange", "zeros", "ones"))

    # Where tensors are

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", None)
        if name == "grad":
            return self._placed(getter(tensor), is_there(tensor))
        if name in ("device", "is_cpu", "is_cuda", "is_mps") and is_there(tensor):
            return self.device if name == "device" else name == f"is_{self.name}"
        return getter(tensor)

    def _placed(self, result, there):
        for tensor in _tensors(result):
            if there and self.name == "mps" and tensor.dtype == torch.float64:
                raise TypeError("the MPS framework doesn't support float64.")
            _memory(tensor).is_on_the_stand_in = there
        return result

    def _moved(self, name, tensor, args, kwargs):
        if name != "to":
            args = args if name == "type_as" else (name,)
        copy, layout = kwargs.pop("copy", False), kwargs.pop("memory_format", torch.preserve_format)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        source = is_there(tensor)
        if args and isinstance(args[0], Tensor) and is_there(args[0]):
            device = self.device
        target = source if device is None else device.type == self.name
        if source != target:
            self._count("uploads" if target else "waits", name)
        if source and self.name == "mps" and dtype == torch.float64:
            raise TypeError("the MPS framework doesn't support float64.")
        real = CPU if target else device
        moved = tensor.to(real, dtype, copy=copy or source != target, memory_format=layout)
        return self._placed(moved, target)

    def _made(self, func, args, kwargs):
        """By a factory, which goes by its `device`, or else by a tensor that it is to be like."""
        name, device = func.__name__, kwargs.get("device")
        source = bool(args) and isinstance(args[0], Tensor) and is_there(args[0])
        target = source if device is None else torch.device(device).type == self.name
        self._check_generator(kwargs.get("generator"), target)
        if target:
            kwargs["device"] = CPU
        result = self._run(func, args, kwargs)
        if name in _FROM_DATA:
            data = args[name == "new_tensor"]
            if target != (isinstance(data, Tensor) and is_there(data)):
                self._count("uploads" if target else "waits", name)
                result = result.clone()
        return self._placed(result, target)

    def _differentiated(self, func, args, kwargs):
        self._root_is_there = any(map(is_there, _tensors(args[0])))
        gradients = func(*args, **kwargs)
        for gradient, leaf in zip(gradients or (), _tensors(args[1:2]), strict=False):
            self._placed(gradient, is_there(leaf))
        return gradients

    def _backward(self, backward, context, *gradients):
        """A handwritten backward pass is checked too. Its gradients are where the loss is."""
        self._placed(gradients, self._root_is_there)
        super().__enter__()
        try:
            return backward(context, *gradients)
        finally:
            super().__exit__(None, None, None)

    # What is refused

    def _check_mixing(self, name, tensors, there, kwargs):
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        written = kwargs.get("out", tensors[0] if in_place else None)
        for tensor, is_on_device in zip(tensors, there, strict=True):
            if not is_on_device and (tensor.dim() or name in _NO_SCALARS or tensor is written):
                raise self._mixed(name)

    def _check_indexing(self, name, tensor, index, values=None):
        """Indices may be on the CPU, and slices are copied across devices."""
        parts = index if isinstance(index, tuple) else (index,)
        arrays = [part for part in parts if _is_array(part)]
        here = [part for part in arrays if not (isinstance(part, Tensor) and is_there(part))]
        if not is_there(tensor) and len(here) < len(arrays):
            raise RuntimeError("indices should be either on cpu or on the indexed tensor's device.")
        if is_there(tensor) and here:
            self._count("uploads", name)
        if isinstance(values, Tensor) and is_there(values) != is_there(tensor):
            if arrays and values.dim():
                raise self._mixed(name)
            self._count("waits" if is_there(values) else "uploads", name)

    def _check_generator(self, generator, there):
        if generator is not None and (generator.device == self.device) != there:
            wanted = self.name if there else "cpu"
            raise RuntimeError(f"Expected a '{wanted}' device type for generator.")

    def _mixed(self, name):
        return RuntimeError(
            f"Expected all tensors to be on the same device, but {name} got {self.device} and cpu."
        )

    # What is counted

    def _run(self, func, args, kwargs):
        if self._traffic is None:
            return func(*args, **kwargs)
        with _Waits(lambda: self._count("waits", func.__name__)):
            return func(*args, **kwargs)

    def _count(self, kind, name):
        if self._traffic is not None:
            frame = sys._getframe()
            while frame.f_code.co_filename.startswith(_NOT_CALLERS):
                frame = frame.f_back
            place = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
            getattr(self._traffic, kind).append(f"{place} {name}")


class _Waits(TorchDispatchMode):
    """Within one call, notes each operation whose result or shape the host must wait for."""

    def __init__(self, note):
        super().__init__()
        self._note = note

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        waits = not tags.isdisjoint(func.tags) and kwargs.get("output_size") is None
        if name in ("index", "index_put", "index_put_"):
            is_a_fill = name != "index" and len(args[1]) == 1 and args[2].numel() == 1
            waits = not is_a_fill and any(i.dtype == torch.bool for i in _tensors(args[1]))
        there = any(map(is_there, _tensors(args)))
        if waits and there:
            self._note()
        result = func(*args, **kwargs)
        if there and not func._schema.is_mutable:  # for the next operations of the same call
            for tensor in _tensors(result):
                _memory(tensor).is_on_the_stand_in = True
        return result


def _check_for_mps(name, args, kwargs):
    if name == "grid_sample" and kwargs.get("padding_mode") == "border":
        raise RuntimeError("MPS: Unsupported Border padding mode")
    if name in ("batch_norm", "avg_pool2d") and args[0].dim() == 4 and not args[0].is_contiguous():
        raise RuntimeError(f"on MPS, {name} is wrong for channels_last (pytorch#175189, #174345).")


def is_there(tensor):
    return getattr(_memory(tensor), "is_on_the_stand_in", False)


def _memory(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else tensor


def _is_array(index):
    if isinstance(index, Tensor):
        return index.dim() > 0
    return hasattr(index, "__len__")


def _tensors(nested):
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, list | tuple | dict):
        for part in nested.values() if isinstance(nested, dict) else nested:
            yield from _tensors(part)
