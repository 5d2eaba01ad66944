"""Which of several runs to ship, and how sure that is. `modeleval compare` asks, once it has gated each.

1. `field` puts the runs on the same items and metrics, and sets aside those that cannot be.
2. `gaps` tests every two runs by the gate's paired test, and looks for a part on which one is far weaker.
3. `usage` works out what each run's replies cost, and how long they took.
4. `choice` ranks the runs and picks one. Its rules are the heart of the package.
5. `advice` words that. `report` prints it, and `page` draws it.

Nothing here changes a verdict or an exit status.
"""
