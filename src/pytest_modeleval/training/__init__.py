"""Runs from Python: `evaluate`, and a callback that gates the checkpoints of transformers' Trainer.

Both start pytest in a child process. So they give the verdict that the command line would, and leave the
caller's random state, weights and imports as they were.

1. `evaluating` has `evaluate`, and its result.
2. `pytest_process` turns its arguments into a pytest command, and runs that.
3. `saving` writes a model that is in memory to disk, where the child can load it.
4. `callback` calls `evaluate` on each checkpoint, and `sharding` checks first that those will be whole.
5. `bisect` is the command `modeleval bisect`, which runs pytest in the same way on a few checkpoints.

Only `saving`, `callback` and `sharding` import torch.
"""
