"""Checks conversations that are meant for training."""
