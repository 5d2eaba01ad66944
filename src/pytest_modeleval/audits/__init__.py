"""Checks on whether a score can be believed."""
