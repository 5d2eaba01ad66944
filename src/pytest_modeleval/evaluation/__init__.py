"""One run from start to end: the checks before it, its plan, its scores."""
