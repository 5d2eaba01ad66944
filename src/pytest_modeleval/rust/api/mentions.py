"""Lists the paths, macros, features and cargo flags that a reply names, and what it defines itself.

Names are taken from Rust blocks and their doc examples, from the prose, from cargo commands and from blocks
that are a Cargo.toml. Most are found by regular expressions and not in the syntax tree, which leaves out a
macro's arguments and may be broken. Whether a name exists is for `fabrication` to decide.
"""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tree_sitter import Node

from pytest_modeleval import files
from pytest_modeleval.rust import documentation, syntax
from pytest_modeleval.rust.program import rust_blocks, source_of
from pytest_modeleval.scorers.text.markdown import code_blocks, prose

GENERICS_IN_PATH = re.compile(r"(?:::)?<(?:[^<>\n]|<(?:[^<>\n]|<[^<>\n]{0,80}>){0,80}>){0,200}>(?=::)")
"""The `::<u8>` of `Vec::<u8>::new`, nested up to three deep."""
PATH = re.compile(r"(?<![\w$.>:#])(?:::)?([A-Za-z_]\w*(?:::[A-Za-z_]\w*)+)(?![\w*])")
"""Two or more names joined by `::`, unless they continue something else, as in `$crate::a` or `<T>::a::b`."""
DEFINITION = re.compile(r"\b(?:fn|struct|enum|union|trait|type|mod|const|static|macro_rules!)\s+(\w+)")
NOT_A_DEFINITION = re.compile(r"'static|\*const")
"""In `&'static str` and `*const u8`, these keywords define nothing."""
METHOD_CALL = re.compile(r"\.([a-z_]\w*)\s*(?:\(|::<)")
"""`.len(` or `.collect::<`."""
FEATURE_ATTRIBUTE = re.compile(r"#!\[feature\(([\w\s,]*)\)\]")
NOT_MACROS = {"if", "while", "return", "match", "in", "else", "break", "macro_rules"}
"""Words that may stand before a `!` without being a macro's name, as in `if!(done)`."""

SENTENCE_END = re.compile(r"(?<=[.?])\s+|\n")
"""Not at `!`, which ends a macro's name."""
DISCLAIMER = re.compile(
    r"\b(not|n['’]t|never|no longer) (\w+ ){0,2}(exist|have|provide|available|real|valid)"  # does not exist
    r"|n['’]t (\w+ )?(exist|have|provide|available|real|valid)"  # isn't available
    r"|\b(is|are|['’]s|has|have) no\b"  # there is no
    r"|\bno such\b|\bnon-?existent\b|\bwas removed\b|C\+\+",
    re.IGNORECASE,
)
"""Marks a sentence that warns against a name, or speaks of C++. Its names are not recommendations."""
PROSE_MACRO = re.compile(r"`([a-z_][a-z0-9_]{2,})!`|(?<![\w:])([a-z_][a-z0-9_]{2,})![(\[{]")
"""A name of three or more characters with a `!`, either in backticks or before a bracket."""
PRINTED_EXCLAMATION = re.compile(r'\b(\w+)!"')
"""The last word of a string such as "done!"."""
_METHOD = r"`\.?(?P<method>[a-z_]\w*)(?:\([^`]{0,80}\))?`"
_TYPE = r"`&?(?P<type>\w+)(?:<[^`]{0,80}>)?`"
METHOD_OF_TYPE = [
    # the `sorted()` method on `Vec<T>`
    re.compile(rf"{_METHOD} method (?:on|of|from) (?:an? |the |your )?{_TYPE}"),
    # `Vec`'s `sorted` method; `Vec` has a `sorted` method
    re.compile(
        rf"{_TYPE}(?:['’]s| (?:type |struct |trait )?(?:has|provides|offers) (?:an?|the)) {_METHOD} method"
    ),
]

CARGO_COMMAND = re.compile(r"(?<![\w-])cargo +(?:\+\S+ +)?([^\n`|;&#()]*)")
"""What follows `cargo` and any `+nightly`, up to where a shell command or inline code ends."""
FLAG = re.compile(r"--[a-z][\w-]*|-[A-Za-z]")


class CrateFeature(NamedTuple):
    package: str
    """Empty for the suite's project itself."""
    feature: str


class CargoFlag(NamedTuple):
    command: str
    """Empty for a flag of cargo itself."""
    flag: str


@dataclass
class Mentions:
    """The names in one reply."""

    defined: set[str] = field(default_factory=set)
    """The items, type parameters and Cargo features that it defines."""
    trait_members: set[str] = field(default_factory=set)
    """The members of its own traits, which it may add to any type."""
    imports: list[str] = field(default_factory=list)
    """Every path in a `use`."""
    imported_names: dict[str, str] = field(default_factory=dict)
    """The full path of each name that a `use` brings into scope."""
    globs: list[str] = field(default_factory=list)
    """The modules and crates that it imports everything from, by `*` or by `#[macro_use]`."""
    code_paths: list[str] = field(default_factory=list)
    """The paths in its code, outside imports."""
    prose_paths: list[str] = field(default_factory=list)
    macros: list[str] = field(default_factory=list)
    methods: set[str] = field(default_factory=set)
    """The methods that its code calls."""
    code_words: set[str] = field(default_factory=set)
    """Every word in its code, outside imports, strings and comments."""
    language_features: list[str] = field(default_factory=list)
    """From `#![feature(...)]`."""
    crate_features: list[CrateFeature] = field(default_factory=list)
    cargo_flags: list[CargoFlag] = field(default_factory=list)


def find_mentions(text: str, program_code: str = "") -> Mentions:
    """The names in a reply's text and in the program that was made of it, which adds the prefix."""
    mentions = Mentions()
    rust = rust_blocks(text)
    for block in rust:
        _read_code(mentions, block.code)
        for example in documentation.examples(source_of(block)):
            _read_code(mentions, example.code)
    _read_code(mentions, program_code)

    sentences = [sentence for sentence in SENTENCE_END.split(prose(text)) if not DISCLAIMER.search(sentence)]
    printed_words = set(PRINTED_EXCLAMATION.findall(text))
    for sentence in sentences:
        _read_prose(mentions, sentence, printed_words)
        _read_cargo_commands(mentions, sentence)

    other_blocks = [block for block in code_blocks(text) if block not in rust]
    for block in other_blocks:
        _read_cargo_commands(mentions, block.code)
    for block in other_blocks:
        with suppress(tomllib.TOMLDecodeError, RecursionError):
            _read_manifest(mentions, tomllib.loads(block.code))
    return mentions


def _read_code(mentions: Mentions, code: str) -> None:
    tree = syntax.parse(code)
    for name, path in syntax.imports(tree):
        mentions.imports.append(path)
        if name == "*":
            mentions.globs.append(path)
        else:
            mentions.imported_names[name] = path
    for crate in syntax.declarations(tree, "extern_crate_declaration"):
        if "macro_use" in crate.attributes:
            mentions.globs.append(crate.name)
    mentions.macros += [name for name in syntax.macro_calls(tree) if name not in NOT_MACROS]
    for parameter in syntax.find(tree, "type_parameter"):
        mentions.defined.add(syntax.field(parameter, "name"))
    for trait in syntax.find(tree, "trait_item"):
        mentions.trait_members.update(DEFINITION.findall(syntax.text(trait)))

    bare_code = _bare_code(code, tree)
    mentions.defined.update(DEFINITION.findall(NOT_A_DEFINITION.sub("", bare_code)))
    mentions.code_paths += _paths(bare_code)
    mentions.methods.update(METHOD_CALL.findall(bare_code))
    mentions.code_words.update(re.findall(r"\w+", bare_code))
    mentions.language_features += _language_features(bare_code)


def _bare_code(code: str, tree: Node) -> str:
    """The code with spaces in place of its strings, comments and imports."""
    bare = bytearray(files.encode(code))
    kinds = ("string_literal", "raw_string_literal", "use_declaration", *syntax.COMMENTS)
    for node in syntax.find(tree, *kinds):
        bare[node.start_byte : node.end_byte] = b" " * (node.end_byte - node.start_byte)
    return bare.decode()


def _paths(text: str) -> list[str]:
    return PATH.findall(GENERICS_IN_PATH.sub("", text))


def _language_features(text: str) -> Iterator[str]:
    for names in FEATURE_ATTRIBUTE.findall(text):
        yield from re.findall(r"\w+", names)


def _read_prose(mentions: Mentions, sentence: str, printed_words: set[str]) -> None:
    mentions.prose_paths += _paths(sentence)
    for pattern in METHOD_OF_TYPE:
        for match in pattern.finditer(sentence):
            mentions.prose_paths.append(f"{match['type']}::{match['method']}")
    for quoted, called in PROSE_MACRO.findall(sentence):
        name = quoted or called
        # `done!` may be what the program prints.
        if name not in printed_words and name not in NOT_MACROS:
            mentions.macros.append(name)
    mentions.language_features += _language_features(sentence)


def _read_cargo_commands(mentions: Mentions, text: str) -> None:
    for command_line in CARGO_COMMAND.findall(text):
        # In prose, a word may carry quotes, punctuation or Markdown's emphasis.
        words = [word.strip("\"'.,:*") for word in command_line.split()]
        if not words:
            continue
        if words[0].startswith("-"):
            _read_cargo_arguments(mentions, "", words[:1])
        else:
            _read_cargo_arguments(mentions, words[0], words[1:])


def _read_cargo_arguments(mentions: Mentions, command: str, arguments: list[str]) -> None:
    # In `cargo add serde@1 --features derive`, the feature is serde's.
    default_package = ""
    if command in ("add", "install") and arguments:
        default_package = arguments[0].split("@")[0]

    previous = ""
    for word in arguments:
        if _ends_cargo_arguments(command, previous, word):
            break
        flag, _, value = word.partition("=")
        if FLAG.fullmatch(flag):
            mentions.cargo_flags.append(CargoFlag(command, flag))
        if flag == "--features":
            mentions.crate_features += _listed_features(value, default_package)
        elif previous in ("--features", "-F"):
            mentions.crate_features += _listed_features(word, default_package)
        previous = word


def _ends_cargo_arguments(command: str, previous: str, word: str) -> bool:
    """Whether this word and the rest belong to the program that cargo runs, or to the sentence."""
    if word == "--":
        return True
    is_flag_or_its_value = word.startswith("-") or previous.startswith("-")
    if is_flag_or_its_value:
        return False
    # A command may start with one plain argument, such as a test's name. That of `run` is the program's.
    return bool(previous) or command in ("run", "r")


def _listed_features(listed: str, default_package: str) -> Iterator[CrateFeature]:
    """The features in a list such as `derive,tokio/full`."""
    for name in re.findall(r"[\w/-]+", listed):
        package, _, feature = name.rpartition("/")
        yield CrateFeature(package or default_package, feature)


def _read_manifest(mentions: Mentions, manifest: dict[str, Any]) -> None:
    if isinstance(manifest.get("features"), dict):
        mentions.defined.update(manifest["features"])
    # A snippet may show a dependency's line without the table's heading.
    for dependencies in (manifest, manifest.get("dependencies"), manifest.get("dev-dependencies")):
        if not isinstance(dependencies, dict):
            continue
        for name, dependency in dependencies.items():
            if isinstance(dependency, dict) and isinstance(dependency.get("features"), list):
                package = str(dependency.get("package", name))
                for feature in dependency["features"]:
                    mentions.crate_features.append(CrateFeature(package, str(feature)))
