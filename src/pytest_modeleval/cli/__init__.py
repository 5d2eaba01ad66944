"""The `modeleval` command, for the work that needs no pytest session.

Each subcommand is a module that is listed in `extensions.COMMANDS`. It has:

- a docstring, which is its text under `--help`;
- `arguments(parser)`, which adds its arguments;
- `run(args)`, which returns an `Outcome` or raises `Misuse`.

One that passes words on to another program sets a default for `further_words`. It then gets there the words
that it does not know, which are otherwise refused.

A subcommand leaves its result to `main`, which prints it as text or as JSON, and sets the exit status.

The modules here are those of the core, and each can be read alone. `init` and `freeze` work on suite files.
`compare`, `merge`, `promote` and `show` work on stored runs. `size` says how many items a suite needs. Side
features keep their subcommands in their own packages.
"""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Any, NoReturn

from pytest_modeleval.errors import Misuse, RunStopped, describe
from pytest_modeleval.extensions import COMMANDS
from pytest_modeleval.garbage import collect_rarely
from pytest_modeleval.reports.escape import plain

# The exit statuses, which are those of pytest.
FAILED = 1
INTERRUPTED = 2
MISUSE = 4


class _KeepEveryValue(argparse.Action):
    """Stores an argument. Unlike argparse's own action, it drops no value of a repeated option."""

    _given = False

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: Any,
        flag: str | None = None,
    ) -> None:
        if self._given and flag:
            # Imported late, since it brings in pydantic and few command lines repeat an option.
            from pytest_modeleval.evaluation.options import one_value

            earlier = getattr(namespace, self.dest)
            takes_a_list = self.nargs in ("+", "*")
            value = [*earlier, *value] if takes_a_list else one_value(flag, [earlier, value])
        self._given = True
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # The action of every argument that names none, in the commands of other packages too.
        self.register("action", None, _KeepEveryValue)

    def error(self, message: str) -> NoReturn:
        """argparse's own would exit with 2, which for us means an interruption."""
        raise Misuse(f"{message}. See: {self.prog} --help")


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else list(argv)
    collect_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A reply may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parsed(words)
        outcome = args.command.run(args)
        print(json.dumps(outcome.data, indent=1) if args.json else _escaped(outcome.text))
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does, and there is no one to tell.
        return FAILED
    except (Misuse, RunStopped, OSError) as error:
        print(_escaped(f"modeleval: {describe(error)}"), file=sys.stderr)
        status = MISUSE if isinstance(error, Misuse) else FAILED
        # The arguments may be what could not be parsed, so there may be no `args.json`.
        if "--json" in words:
            print(json.dumps({"error": describe(error), "exit_status": status}, indent=1))
        return status
    return int(outcome.status)


def _escaped(text: str) -> str:
    """The text, made safe for a terminal and for a CI log."""
    return "\n".join(plain(line) for line in text.expandtabs(4).split("\n"))


def _parsed(words: Sequence[str]) -> argparse.Namespace:
    parser = _parser(words)
    args, unknown = parser.parse_known_args(words)
    if "further_words" in args:
        args.further_words = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return args


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(prog="modeleval", description="Work with suites, stored runs and labels.")
    parser.add_argument("--version", action="version", version=metadata.version("pytest-modeleval"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    # Looking a command up imports it. So all are added only where none is named, and they must be listed.
    names = [words[0]] if words and words[0] in COMMANDS else list(COMMANDS)
    for name in names:
        command = COMMANDS[name]
        first_line = command.__doc__.partition("\n")[0]
        subparser = subparsers.add_parser(name, help=first_line, description=command.__doc__)
        command.arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        subparser.set_defaults(command=command)
    return parser
