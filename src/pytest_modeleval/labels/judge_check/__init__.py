"""Checks a judge against the labels that people gave."""
