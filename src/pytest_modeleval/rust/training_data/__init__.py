"""`modeleval check-data`, which filters training conversations by the checks that the Rust scorers make.

`entries` reads the conversations, `checks` lists the problems in each, and `command` writes out the clean
ones with a report on the rest.
"""
