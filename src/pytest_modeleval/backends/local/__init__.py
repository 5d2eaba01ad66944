"""Checkpoints run by transformers. The only package that imports torch."""
