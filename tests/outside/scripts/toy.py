"""The data of these scripts, and what each rank leaves for the test to read."""

import json
import os

import torch

ROWS = 24


class Rows(torch.utils.data.TensorDataset):
    def __init__(self):
        inputs = torch.randn(ROWS, 4, generator=torch.Generator().manual_seed(0))
        super().__init__(inputs, inputs.sum(1, keepdim=True))


def leave_weights(output, model, steps):
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    output.mkdir(parents=True, exist_ok=True)
    path = output / f"weights-{os.environ.get('RANK', os.getpid())}.json"
    path.write_text(json.dumps({"steps": steps, "weights": weights}))
