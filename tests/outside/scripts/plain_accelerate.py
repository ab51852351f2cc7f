"""Accelerate with no configuration. Usage: plain_accelerate.py OUTPUT"""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from toy import Rows, leave_weights

accelerator = Accelerator()
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(Rows(), batch_size=2))
steps = 0
for inputs, targets in loader:
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(model(inputs), targets))
    optimizer.step()
    steps += 1
accelerator.save_state(sys.argv[1])
leave_weights(Path(sys.argv[1]), model, steps)
accelerator.end_training()
