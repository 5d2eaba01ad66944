"""Finds the Rust APIs that a reply has made up, for the scorer `fabricated_api`.

Read it in this order:

1. `index` lists the names that exist, from the documentation of the toolchain and of the suite's project.
2. `mentions` lists the names that a reply uses, in its code and in its prose.
3. `fabrication` looks each of those up in the index, and asks the compiler where the index is not enough.

`command` is `modeleval api-index`, which pins the index in a file.
"""
