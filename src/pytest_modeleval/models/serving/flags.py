"""Reads the flags that the user gives a server, without knowing its hundreds of options.

A word that starts with a dash and a letter is a flag, and the words up to the next one are its values. Three
things are then asked of a flag:

- Does it set what must stay ours, such as the port or the weights? Each of the `programs` refuses those.
- Does it name a file that can change a reply, such as a chat template? `named_paths` finds those.
- Is it a secret? `stored_words` leaves those out of the run.
"""

import json
import os.path
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from pytest_modeleval.errors import Misuse, brief

OPTION = "--modeleval-serve-args"
ADAPTING = frozenset({"--lora", "--lora-scaled", "--control-vector", "--control-vector-scaled"})
"""llama.cpp's flags that add weights, and so are part of the thing under test."""

_FLAG = re.compile(r"--?[A-Za-z]")
_SECRET = re.compile(
    r"[-.](keys?|key-b|password|secret|(access|auth|session)-token)$|^--hf-t|^-hft$|^--(admin-)?api-k"
)
_WRITES = re.compile(r"-logs?(-|$)|-dynamic$|^-lcd$")
"""Flags that name a file which the server writes."""
_SIGNS_OF_A_MODEL = ("config.json", "adapter_config.json", "generation_config.json")


class Flag(NamedTuple):
    name: str
    """With hyphens for underscores, as the servers read it."""
    values: tuple[str, ...]
    words: tuple[str, ...]
    """As typed."""
    may_be_abbreviated: bool
    """Python's argparse takes any start of a long flag for it, as `--hos` for `--host`."""

    @property
    def is_secret(self) -> bool:
        return bool(_SECRET.search(self.name))

    def is_one_of(self, names: Collection[str]) -> bool:
        """A name may end in `*`."""
        # vLLM takes a key of a flag's JSON after a dot.
        name = self.name.partition(".")[0]
        if self.may_be_abbreviated and any(known.startswith(name) for known in names):
            return True
        return any(fnmatchcase(name, known) for known in names)


def parse(text: str | None, takes_abbreviations: bool) -> list[Flag]:
    try:
        words = shlex.split(text or "")
    except ValueError as error:
        raise Misuse(f"{OPTION}: {str(error).lower()}. Quote its words as for a shell.") from None
    groups: list[list[str]] = []
    for word in words:
        if _FLAG.match(word):
            groups.append([word])
        elif groups and word != "--":
            groups[-1].append(word)
        else:
            raise Misuse(
                f"{OPTION}: {brief(word)} is not a flag. Give only flags: the model goes in --model."
            )

    flags = []
    for first, *values in groups:
        name, equals, joined_value = first.partition("=")
        all_values = (joined_value, *values) if equals else tuple(values)
        may_be_abbreviated = takes_abbreviations and name.startswith("--")
        flags.append(Flag(name.replace("_", "-"), all_values, (first, *values), may_be_abbreviated))
    return flags


def value_of(flags: Sequence[Flag], *names: str) -> str | None:
    """The value of the last flag that has one of these names."""
    for flag in reversed(flags):
        if flag.is_one_of(names) and flag.values:
            return flag.values[0]
    return None


def stored_words(flags: Sequence[Flag]) -> tuple[str, ...]:
    """The flags as a run stores and compares them. A new key makes no new model, so secrets are left out."""
    words: list[str] = []
    for flag in flags:
        if not flag.is_secret:
            words += [flag.name, *(masked(value, secrets([flag])) for value in flag.values)]
    return tuple(words)


def secrets(flags: Sequence[Flag]) -> list[str]:
    """The values of secret flags, and of secret keys in any flag's JSON."""
    texts: list[str] = []
    for flag in flags:
        for name, value in _settings(flag.name, list(flag.values)):
            if flag.is_secret or _SECRET.search(name):
                # llama.cpp takes several keys with commas between them.
                texts += filter(None, value.split(","))
    return texts


def masked(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[secret]")
    return text


def named_paths(flags: Sequence[Flag], naming_weights: Collection[str]) -> list[Path]:
    """The files, and the folders of models, that any flag names.

    The flags in `naming_weights` take a hub id too. That is refused, as its weights could change unseen.
    """
    paths = []
    for flag in flags:
        if flag.is_secret or _WRITES.search(flag.name):
            continue
        for name, value in _settings(flag.name, list(flag.values)):
            in_value = _paths_in(value)
            if not in_value and name in naming_weights and "/" in value:
                raise Misuse(
                    f"{OPTION}: {name} names {brief(value)}, which is no model on this machine, so it cannot "
                    "be hashed. Download it, and name its path."
                )
            paths += in_value
    return paths


def _settings(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each text in a flag's values. One that is inside JSON is named as vLLM does: `--config.key`."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, list):
        for inner in value:
            yield from _settings(name, inner)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _settings(f"{name}.{key.replace('_', '-')}", inner)


def _paths_in(value: str) -> list[Path]:
    """A value is one path, or holds several, as in `a.gguf:0.5,b.gguf:1` and `name=path`."""
    if _is_input(value):
        return [Path(value)]
    return [Path(part) for part in re.split("[,:=]", value) if _is_input(part)]


def _is_input(text: str) -> bool:
    # Unlike pathlib, these do not raise on a text that is too long to be a file's name.
    if os.path.isdir(text):  # noqa: PTH112
        return any(Path(text, name).is_file() for name in _SIGNS_OF_A_MODEL)
    return os.path.isfile(text)  # noqa: PTH113
