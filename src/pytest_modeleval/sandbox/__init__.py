"""Runs code that a model wrote, where it can reach nothing of the user's. There is no unsandboxed mode.

Read it in this order:

1. `bubblewrap`: what a command may see and use, and the command line that enforces it.
2. `process`: runs one command, and stops it at a limit. Scorers call its `run` and `run_cached`.

The other two files are scripts, which are never imported:

- `user_namespace` lets root start the sandbox inside a container.
- `python_harness` runs inside the sandbox, and holds a Python reply against its tests.
"""
