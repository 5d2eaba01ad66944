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


@pytest.mark.parametrize("is_intel", [True, False])
def test_a_layer_for_large_steps_is_packed_for_writing_once_steps_stay_small(is_intel, monkeypatch):
    halved, in_16_bits = [], packing._in_16_bits
    monkeypatch.setattr(packing, "_in_16_bits", lambda *args: halved.append(args) or in_16_bits(*args))
    monkeypatch.setattr(packing, "_is_intel", lambda: is_intel)
    saved = torch.randn(150, 37, generator=torch.Generator().manual_seed(0)).bfloat16().float()
    weight, bias = saved.clone(), torch.ones(150)
    layer = packing.PackedLinear(weight, bias, large_steps=True)
    # As if a trainer wrote to the file from which they are mapped.
    weight.zero_(), bias.zero_()

    small, large = torch.eye(37)[None], torch.eye(37).repeat(4, 1)[None]
    with torch.inference_mode():
        for inputs in [*[small] * 20, large] * 3:
            assert torch.equal(layer(inputs)[0, :37], saved.T + 1)
        assert not halved
        for inputs in [*[small] * 50, large]:
            assert torch.equal(layer(inputs)[0, :37], saved.T + 1)
    assert len(halved) == 1
