"""The `modeleval` command: what needs no pytest run."""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Any, NoReturn

from pytest_modeleval.errors import Misuse, RunStopped, describe
from pytest_modeleval.extensions import COMMANDS
from pytest_modeleval.reports.escape import plain

FAILED, INTERRUPTED, MISUSE = 1, 2, 4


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
        raise Misuse(f"{message}. See: {self.prog} --help")


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else list(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parser(words[:1]).parse_args(words)
        outcome = args.command.run(args)
        print(json.dumps(outcome.data, indent=1) if args.json else _lines(outcome.text))
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return FAILED
    except (Misuse, RunStopped, OSError) as error:
        print(_lines(f"modeleval: {describe(error)}"), file=sys.stderr)
        status = MISUSE if isinstance(error, Misuse) else FAILED
        if "--json" in words:
            print(json.dumps({"error": describe(error), "exit_status": status}, indent=1))
        return status
    return int(outcome.status)


def _lines(text: str) -> str:
    return "\n".join(map(plain, text.expandtabs(4).split("\n")))


def _parser(first: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(prog="modeleval", description="Work with suites, stored runs and labels.")
    parser.add_argument("--version", action="version", version=metadata.version("pytest-modeleval"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    # Only the command that is asked for is imported.
    for name in [name for name in first if name in COMMANDS] or COMMANDS:
        module = COMMANDS[name]
        command = commands.add_parser(
            name, help=module.__doc__.partition("\n")[0], description=module.__doc__
        )
        module.arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(command=module)
    return parser
