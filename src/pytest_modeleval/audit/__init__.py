"""`modeleval audit`: a check of the suite itself, from stored runs. It changes nothing.

1. `evidence` lines the runs up: for each item, what each run said and scored.
2. `models` says which runs count as one model, since near copies agree whether they are right or not.
3. `findings` has the doubtful items: copies, doubtful keys, and those never told apart.
4. `exclusions` chooses those of them that can be left out without hiding a regression.
5. `report` puts it all into words and JSON, and `command` is the subcommand.
"""
