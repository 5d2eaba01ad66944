"""One model's evidence: the items that it was asked, its replies, and their scores.

Nothing here compares one run with another. `comparison` does that, and stores what it adds beside the run.

- `schema`: a run in memory. Start here.
- `identity`: what makes two items the same item, and two judges the same judge. `copies` finds such items.
- `conversation`: the whole conversation behind a reply, as judges, raters and reports read it.
- `rows` turns a run into JSON lines, and `store` writes and reads its folder.
- `folder` gives one run sole use of a folder, and `replacing` swaps the run in one without risk of loss.
- `order`: whether the runs or checkpoints that a command is given seem to be oldest first.
- `prices`: what the model's tokens cost.
- `environment`: the versions and hardware that a run was made on.
"""
