"""Scores the Rust in a reply, by reading its syntax tree or by compiling and running it in the sandbox.

Start with `scorers`. Each scorer makes a `Program` of the reply and hands it to a check.

What every check builds on:

- `syntax` answers questions about a tree-sitter syntax tree.
- `program` joins a reply's code blocks into one source file.
- `toolchain` finds rustc, `project` builds the suite's Cargo package, and `compiler` builds a program
  with the two of them.

The checks:

- `documentation` and `rules` only read the syntax tree, so they need no toolchain.
- `testing` runs `#[test]` functions, and `rigging` catches code that passes them by a rigged comparison.
- `doctests` runs the examples in doc comments.
- `claims` finds statements such as "this compiles" in the prose, and tests them with the checks above.
- `api` finds names that the reply has made up.

`training_data` applies most of these checks to training conversations, for `modeleval check-data`.
"""
