"""Saves a copy of a model with noise in its weights, to see the gate fail.

python benchmarks/noisy_copy.py OUT [--noise 0.035]
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--noise", type=float, default=0.035, help="as a share of each matrix's standard deviation"
    )
    args = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")
    torch.manual_seed(0)
    with torch.no_grad():
        for weights in model.parameters():
            if weights.ndim == 2:
                weights += torch.randn_like(weights) * weights.std() * args.noise
    model.save_pretrained(args.out)
    AutoTokenizer.from_pretrained(args.model).save_pretrained(args.out)
