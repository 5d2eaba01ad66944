"""`modeleval history`: each metric across a training's checkpoints, and which of its changes are real.

1. `command` loads the runs and makes sure that they can be compared.
2. `series` groups them into checkpoints and scores each one.
3. `trends` looks for a decline and for drops in one step, by the verdict's paired test.
4. `bands` works out how far noise alone moves a score, for the latest move.
5. `findings` words all that, and `report` prints and plots it, with `labels` on the axis.

Nothing is gated.
"""
