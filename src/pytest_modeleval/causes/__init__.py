"""Why a gate failed: its lost replies split by cause, and the topics that they gather in.

Nothing here gates or needs a model, and none of it runs unless a gate has failed or the user asks. Read:

1. `scope`: which replies a failed gate is about. The gate itself says so, from the moves that it tested.
2. `replies`: the cause of one reply, such as a refusal. `loops` and `keys` have the two longer tests.
3. `filters`: an item's column values and prompt words, and the filters of `modeleval show` that name them.
4. `topics`: the search for the few of those that are far commoner among the lost replies.
5. `explain`: all of that for each failed gate.

The reports, the page's list of items and `modeleval show` all take causes and filters from here. So a count
in the summary is always the number of replies that its filter lists.
"""
