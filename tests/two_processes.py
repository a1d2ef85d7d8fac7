"""One of two ranks that train each predictor under DistributedDataParallel."""

import os
import socket
import sys
from pathlib import Path

import tasks
import torch
from torch import distributed

from longway import nn


def main(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = next(
        n for _, n in socket.if_nameindex() if n.startswith("lo")
    )
    distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    knowledge, examples, results = tasks.adding(), tasks.biased_examples(), {}
    batch = examples.batch(range(50 * rank, 50 * rank + 50))
    for kind in (nn.DeepProbLog, nn.SemanticLoss, nn.LogicTensorNetwork, nn.ConceptBottleneck):
        torch.manual_seed(rank)
        model = nn.Model(nn.Perception(knowledge, shapes=examples.shapes), kind(knowledge))
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        optimizer, losses = torch.optim.Adam(model.parameters()), []
        for _ in range(10):
            optimizer.zero_grad()
            losses.append(model.label_loss(parallel(batch), batch))
            losses[-1].backward()
            optimizer.step()
        weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
        results[kind.__name__] = losses[0].item(), losses[-1].item(), weights
    torch.save(results, folder / f"{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
