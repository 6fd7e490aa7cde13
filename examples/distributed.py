"""A plain DDP loop. Run it with: torchrun --nproc-per-node=2 examples/distributed.py

The head sums over the ranks by itself, so each batch's mix is that of the joined batch.
"""

import torch
import torch.distributed as dist
from torch import nn

from rs_lightning import ResponsibleHead

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
head = ResponsibleHead(2, iterations=4)
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), head))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

for _ in range(200):
    labels = (torch.rand(64) < (0.2 if dist.get_rank() == 0 else 0)).long()  # only rank 0 meets class 1
    loss = nn.functional.cross_entropy(model(torch.randn(64, 2) + 3 * torch.eye(2)[labels]), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

if dist.get_rank() == 0:
    print(f"Share of class 1 over all ranks: {head.prior[1]:.3f}")
dist.destroy_process_group()
