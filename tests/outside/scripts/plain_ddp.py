"""DistributedDataParallel as PyTorch's tutorial writes it. Usage: plain_ddp.py OUTPUT"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler
from toy import Rows, leave_weights

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
rows = Rows()
loader = DataLoader(rows, batch_size=2, sampler=DistributedSampler(rows), num_workers=1)
steps = 0
for inputs, targets in loader:
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
    steps += 1
leave_weights(Path(sys.argv[1]), model, steps)
dist.destroy_process_group()
