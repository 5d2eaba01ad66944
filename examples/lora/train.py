"""Teaches SmolLM2 to answer a sum with the number alone, and gates each checkpoint against the base model."""

from datasets import Dataset
from peft import LoraConfig
from transformers import set_seed
from trl import SFTConfig, SFTTrainer

from pytest_modeleval import ModelevalCallback

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
set_seed(0)
# The suite holds out the sums of two odd numbers.
sums = [(a, b) for a in range(2, 10, 2) for b in range(1, 10)]
prompts = [[{"role": "user", "content": f"What is {a} + {b}?"}] for a, b in sums]
completions = [[{"role": "assistant", "content": str(a + b)}] for a, b in sums]

gate = ModelevalCallback("evals", baseline=MODEL, stop_on_failure=True)
SFTTrainer(
    MODEL,
    args=SFTConfig("lora", max_steps=8, save_steps=4, logging_steps=1, learning_rate=2e-3, bf16=False),
    train_dataset=Dataset.from_dict({"prompt": prompts, "completion": completions}),
    peft_config=LoraConfig(task_type="CAUSAL_LM"),
    callbacks=[gate],
).train()
print("The best checkpoint that passed these suites:", gate.best_checkpoint)
