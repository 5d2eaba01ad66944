"""`modeleval history`: each metric across a training's checkpoints, and whether its latest move is noise.

`command` loads the runs and makes sure that they can be compared. `series` groups them into checkpoints and
scores each one. `bands` works out how far noise alone moves a score, and `report` words and plots the result.
Nothing is gated.
"""
