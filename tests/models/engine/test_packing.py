import os
import subprocess
import sys

import pytest
import torch

from pytest_modeleval.models.engine import packing

GROWTH = """
import psutil, torch
from pytest_modeleval.models.engine.packing import pack_linear_layers

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(576, 576)).requires_grad_(False)
pack_linear_layers(model)
resident = []
for sizes in (range(700, 550, -1), range(550, 150, -1)):
    for rows in sizes:
        model(torch.ones(1, rows, 576))
    resident.append(psutil.Process().memory_info().rss)
print(resident[1] - resident[0])
"""


def test_memory_does_not_grow_with_every_new_size_of_batch():
    environment = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    assert int(subprocess.check_output([sys.executable, "-c", GROWTH], env=environment)) < 60e6


@pytest.mark.parametrize(
    ("saved", "size", "outlier", "halved"),
    [
        (torch.bfloat16, 0.02, 1.0, True),
        (torch.bfloat16, 1e-9, 1e-9, True),
        (torch.bfloat16, 1e6, -1e7, True),
        (torch.bfloat16, 0.0, 0.0, False),
        (torch.float16, 0.02, 1.0, True),
        (torch.bfloat16, 1.0, 1e-30, False),
        (torch.bfloat16, 1e-37, 1e-37, False),
        (torch.float32, 0.02, 1.0, False),
    ],
)
def test_packing_rounds_no_weight(saved, size, outlier, halved):
    weight = size * torch.randn(1500, 37, generator=torch.Generator().manual_seed(0))
    weight[-1, -1] = outlier
    weight, bias = weight.to(saved).float(), torch.full([1500], size)
    assert torch.equal(packing.PackedLinear(weight, bias)(torch.eye(37)[None])[0], weight.T + bias)
    assert bool(packing._in_16_bits(weight, bias)) == halved


@pytest.mark.parametrize("broken", [torch.nan, torch.inf])
def test_a_weight_that_is_no_number_stays_so(broken):
    weight = torch.ones(16, 16)
    weight[3, 3] = broken
    assert not packing.PackedLinear(weight, None)(torch.ones(1, 16))[0, 3].isfinite()
