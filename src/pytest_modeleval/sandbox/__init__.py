"""Runs model-written code under bubblewrap."""
