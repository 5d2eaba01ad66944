"""Copies a ChatML model's tokenizer, with a chat template that shows tools: MODEL FOLDER.

SmolLM2-135M's own template ignores them. A model that was trained to use tools needs none of this.
"""

import sys
from pathlib import Path

from transformers import AutoTokenizer

model, folder = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(model)
tokenizer.chat_template = Path(__file__).with_name("tools.jinja").read_text()
tokenizer.save_pretrained(folder)
