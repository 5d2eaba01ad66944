"""Stored runs and labels."""
