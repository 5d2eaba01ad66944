"""A run beside a baseline: which items pair, whether the two may be compared, and how far each item moved.

Nothing here estimates a rate or gives a verdict. `analysis` and `gates` do that, from what this package
gives them. Start with `schema`: a `Comparison` is a run beside one baseline, and a `ComparedRun` is a run
with all of its baselines, which `store` writes and reads.

Making a comparison:

1. `pairing` finds, for each of today's items, the same item in the baseline.
2. `comparability` lists how else the two runs differ, and refuses what the user has not allowed.
   `older_requests` adds where an earlier release asked the baseline in a worse way. `shortfalls` says
   when too little of a suite is left to compare.
3. Both models' replies are scored by today's code. In a pytest run, `evaluation` does that. For two stored
   runs `compare` does, and `stale_scores` makes sure that the scores which it keeps still hold.
   `relative` looks after the scores that depend on the baseline, such as drift.
4. `baseline_checks` holds the baseline's new scores against its stored ones, to catch a broken scorer.

`merge` joins the shards of one run, each with its part of every baseline. `alignment` brings many stored runs
into line with one, for a history or a ranking.

Reading a comparison:

1. `answered` adds a metric that catches replies with no answer in them. `parsed_calls` adds one that
   catches a server's broken tool parser.
2. `paired_scores` lays one metric's scores of both models side by side. `stretches` cuts long texts up.
3. `moves` turns each unit's change into one signed number. Every test and every list of lost items reads
   these.
4. `allowances` says how far each metric may fall.

Some words. An *item* is one question, asked in one or more *trials*. A *unit* is what is independent of the
rest: a cluster of items, or else one item with its trials and copies. The *candidate* is the run under test.
`before` is always the baseline's, and `after` the candidate's. A score's *fingerprint* is a digest of the
code and options that made it.
"""
