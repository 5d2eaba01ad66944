"""A transformers checkpoint without its weights in memory: files, identity, tokenizer and chat template."""
