"""`modeleval bisect`: the first of a training's checkpoints that fails, in a few runs.

1. `command` ties the steps together, and words the result.
2. `words` tells the checkpoints on the command line from pytest's paths and options, and checks them.
3. `search` picks the checkpoints to run.
4. `trying` runs pytest on one, and reads its verdict.
5. `folder` keeps the runs, and explains how a search resumes.
"""
