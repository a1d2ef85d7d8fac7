"""The stand-in device catches each kind of fault that the other tests here rely on it for."""

import pytest
import tasks
import torch
from standin import StandIn
from torch import nn
from torch.nn import functional

import longway as lw


@pytest.fixture
def device():
    with StandIn("cuda") as device:
        yield device


@pytest.fixture
def x(device):
    return torch.arange(6.0, device="cuda").view(2, 3)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, backward):
        ctx.backward_pass = backward
        return 2 * x

    @staticmethod
    def backward(ctx, outer):
        return ctx.backward_pass(outer), None


def differentiate(x, backward):
    Doubled.apply(x.requires_grad_(), backward).sum().backward()


FAULTS = {
    "arithmetic": lambda x: x + torch.ones(3),
    "a view": lambda x: x.T[1:].exp() * torch.ones(2),
    "a list": lambda x: torch.cat([x, torch.ones(1, 3)]),
    "a stacked scalar": lambda x: torch.stack([x.sum(), torch.tensor(0.0)]),
    "a total on the host": lambda x: torch.zeros(()).add_(x.sum()),
    "a mask": lambda x: x.masked_fill(torch.ones(3).bool(), 0),
    "index_select": lambda x: x.index_select(0, torch.arange(2)),
    "indices on the device": lambda x: torch.ones(9)[x.long()],
    "assigned values": lambda x: x.__setitem__([0, 1], torch.ones(2, 3)),
    "a module": lambda x: nn.Linear(3, 1)(x),
    "a gradient": lambda x: torch.autograd.grad(x.requires_grad_().sum(), x)[0] + torch.ones(3),
    "a backward pass": lambda x: differentiate(x, lambda outer: outer * torch.full((3,), 2)),
    "numpy": lambda x: x.numpy(),
    "an array": lambda x: x.__array__(),
    "a generator": lambda x: x.exponential_(generator=torch.Generator()),
    "a factory's generator": lambda x: torch.rand(1, device=x.device, generator=torch.Generator()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_refused(x, fault):
    FAULTS[fault](x.cpu())
    with pytest.raises((RuntimeError, TypeError), match="device"):
        FAULTS[fault](x)


def test_what_cuda_allows_is_allowed(device, x):
    layer = nn.Linear(3, 1)
    weight = layer.weight
    layer.to("cuda")(x * torch.tensor(2.0))[torch.tensor([1])].sum().backward()
    assert layer.weight is weight
    assert weight.device == weight.grad.device == x.device == torch.device("cuda:0")
    assert weight.grad.cpu().numpy().tolist() == [[6, 8, 10]]
    x[0] = torch.ones(3)
    assert torch.ones(3).expand_as(x).is_cpu and torch.zeros_like(x, device="cpu").is_cpu
    assert torch.ones(3).to(x).is_cuda and x.new_tensor([1]).is_cuda
    assert x.uniform_(generator=device.generator(0)).is_cuda


TRAFFIC = {
    "item": (lambda x: x.sum().item(), 1, 0),
    "bool": (lambda x: bool(x.any()), 1, 0),
    "cpu": (lambda x: x.cpu().sum().item(), 1, 0),
    "tolist": (lambda x: x.tolist(), 1, 0),
    "nonzero": (lambda x: x.nonzero(), 1, 0),
    "unique": (lambda x: x.unique(), 1, 0),
    "a boolean mask": (lambda x: x[x > 2], 1, 0),
    "a bound of a slice": (lambda x: x[: x.argmin()], 1, 0),
    "a backward pass": (lambda x: differentiate(x, lambda g: g * g.max().item()), 1, 0),
    "to": (lambda x: torch.ones(1).to(x.device).to(x.device), 0, 1),
    "a constant": (lambda x: torch.tensor([1], device=x.device), 0, 1),
    "a list of indices": (lambda x: x[[1, 0]], 0, 1),
    "neither": (lambda x: x[x.argmax(0)].where(x[0] > 1, 0) * torch.tensor(2.0), 0, 0),
}


@pytest.mark.parametrize("call", TRAFFIC)
def test_traffic_is_counted(device, x, call):
    function, waits, uploads = TRAFFIC[call]
    with device.counting() as traffic:
        function(x)
    assert (len(traffic.waits), len(traffic.uploads)) == (waits, uploads)
    assert all(entry.startswith("test_standin.py:") for entry in traffic.waits + traffic.uploads)


def test_as_mps_it_refuses_more():
    with StandIn("mps"):
        images = torch.ones(2, 3, 4, 4, dtype=torch.float64).to("mps", torch.float32)
        for widen in (images.double, lambda: images.sum(dtype=torch.float64)):
            with pytest.raises(TypeError, match="float64"):
                widen()
        with pytest.raises(RuntimeError, match="Border"):
            functional.grid_sample(images, images[..., :2], "bilinear", "border", False)
        with pytest.raises(RuntimeError, match="channels_last"):
            nn.BatchNorm2d(3).to("mps")(images.contiguous(memory_format=torch.channels_last))


def test_a_tensor_left_on_the_cpu_stops_a_training(device):
    class Forgetful(lw.nn.DeepProbLog):
        def losses(self, logits, labels, mask):
            losses = super().losses(logits, labels, mask)
            return losses * torch.ones(len(losses))

    options = {"predictor": Forgetful, "encoders": tasks.linear, "epochs": 1, "guided": False}
    with pytest.raises(RuntimeError, match="same device"):
        lw.train(tasks.adding(), tasks.biased_examples(), device="cuda", **options)
