"""From two sets of scores to a verdict."""
