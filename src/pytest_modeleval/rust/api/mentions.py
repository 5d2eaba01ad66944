"""Finds the paths, macros, features and cargo flags that a reply names, in code and in prose."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pytest_modeleval import files
from pytest_modeleval.rust import documentation, syntax
from pytest_modeleval.rust.program import rust_blocks, source_of
from pytest_modeleval.scorers.text.markdown import code_blocks, prose

TURBOFISH = re.compile(r"(?:::)?<(?:[^<>\n]|<(?:[^<>\n]|<[^<>\n]{0,80}>){0,80}>){0,200}>(?=::)")
PATH = re.compile(r"(?<![\w$.>:#])(?:::)?([A-Za-z_]\w*(?:::[A-Za-z_]\w*)+)(?![\w*])")
DEFINITION = re.compile(r"\b(?:fn|struct|enum|union|trait|type|mod|const|static|macro_rules!)\s+(\w+)")
PROSE_MACRO = re.compile(r"`([a-z_][a-z0-9_]{2,})!`|(?<![\w:])([a-z_][a-z0-9_]{2,})![(\[{]")
METHOD, TYPE = r"`\.?(?P<method>[a-z_]\w*)(?:\([^`]{0,80}\))?`", r"`&?(?P<type>\w+)(?:<[^`]{0,80}>)?`"
METHOD_OF_TYPE = [
    re.compile(rf"{METHOD} method (?:on|of|from) (?:an? |the |your )?{TYPE}"),
    re.compile(
        rf"{TYPE}(?:['’]s| (?:type |struct |trait )?(?:has|provides|offers) (?:an?|the)) {METHOD} method"
    ),
]
# A sentence that warns against a name, or speaks of another language, does not offer it.
NOT_AN_OFFER = re.compile(
    r"\b(not|n['’]t|never|no longer) (\w+ ){0,2}(exist|have|provide|available|real|valid)|n['’]t (\w+ )?"
    r"(exist|have|provide|available|real|valid)|\b(is|are|['’]s|has|have) no\b|\bno such\b|\bnon-?existent\b"
    r"|\bwas removed\b|C\+\+",
    re.IGNORECASE,
)
CARGO = re.compile(r"(?<![\w-])cargo +(?:\+\S+ +)?([^\n`|;&#()]*)")
KEYWORDS = {"if", "while", "return", "match", "in", "else", "break", "macro_rules"}


@dataclass
class Mentions:
    defined: set[str] = field(default_factory=set)
    trait_members: set[str] = field(default_factory=set)
    """The reply's own traits may add these to any type."""
    aliases: dict[str, str] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)
    globs: list[str] = field(default_factory=list)
    code_paths: list[str] = field(default_factory=list)
    prose_paths: list[str] = field(default_factory=list)
    macros: list[str] = field(default_factory=list)
    methods: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    """Every name that the code uses outside its imports."""
    language_features: list[str] = field(default_factory=list)
    crate_features: list[tuple[str, str]] = field(default_factory=list)
    """Package and feature. The package is "" for the project itself."""
    cargo_flags: list[tuple[str, str]] = field(default_factory=list)


def mentions(text: str, more_code: str = "") -> Mentions:
    found = Mentions()
    blocks = rust_blocks(text)
    for block in blocks:
        _read_code(found, block.code)
        for example in documentation.examples(source_of(block)):
            _read_code(found, example.code)
    _read_code(found, more_code)
    offers = [s for s in re.split(r"(?<=[.?])\s+|\n", prose(text)) if not NOT_AN_OFFER.search(s)]
    printed = set(re.findall(r'\b(\w+)!"', text))
    for sentence in offers:
        _read_prose(found, sentence, printed)
    others = sorted(set(code_blocks(text)) - set(blocks), key=lambda block: block.line)
    for line in (*offers, *(block.code for block in others)):
        for command in CARGO.findall(line):
            _read_cargo(found, command.split())
    for block in others:
        with suppress(tomllib.TOMLDecodeError, RecursionError):
            _read_manifest(found, tomllib.loads(block.code))
    return found


def _read_code(found: Mentions, code: str) -> None:
    tree = syntax.parse(code)
    for name, path, _ in syntax.imports(tree):
        found.imports.append(path)
        if name == "*":
            found.globs.append(path)
        else:
            found.aliases[name] = path
    for crate, before in syntax.items(tree, "extern_crate_declaration"):
        if "macro_use" in syntax.attributes(before):
            found.globs.append(syntax.field(crate, "name"))
    found.macros += [name for name in syntax.macro_calls(tree) if name not in KEYWORDS]
    found.defined |= {syntax.field(node, "name") for node in syntax.find(tree, "type_parameter")}
    for trait in syntax.find(tree, "trait_item"):
        found.trait_members |= set(DEFINITION.findall(syntax.text(trait)))
    plain = bytearray(files.encode(code))
    for node in syntax.find(
        tree, "string_literal", "raw_string_literal", "use_declaration", *syntax.COMMENTS
    ):
        plain[node.start_byte : node.end_byte] = b" " * (node.end_byte - node.start_byte)
    bare = plain.decode()
    found.defined |= set(DEFINITION.findall(re.sub(r"'static|\*const", "", bare)))
    found.code_paths += PATH.findall(TURBOFISH.sub("", bare))
    found.methods |= set(re.findall(r"\.([a-z_]\w*)\s*(?:\(|::<)", bare))
    found.words |= set(re.findall(r"\w+", bare))
    found.language_features += _language_features(bare)


def _read_prose(found: Mentions, sentence: str, printed: set[str]) -> None:
    found.prose_paths += PATH.findall(TURBOFISH.sub("", sentence))
    for pattern in METHOD_OF_TYPE:
        found.prose_paths += [f"{match['type']}::{match['method']}" for match in pattern.finditer(sentence)]
    for quoted, called in PROSE_MACRO.findall(sentence):
        # `done!` may be what the program prints.
        if (name := quoted or called) not in printed and name not in KEYWORDS:
            found.macros.append(name)
    found.language_features += _language_features(sentence)


def _language_features(text: str) -> Iterator[str]:
    for names in re.findall(r"#!\[feature\(([\w\s,]*)\)\]", text):
        yield from re.findall(r"\w+", names)


def _read_cargo(found: Mentions, words: list[str]) -> None:
    command, *rest = [word.strip("\"'.,:*") for word in words] or [""]
    if command.startswith("-"):
        command, rest = "", [command]
    package = rest[0].split("@")[0] if command in ("add", "install") and rest else ""
    for before, word in zip(["", *rest], rest, strict=False):
        flag, _, value = word.partition("=")
        # What follows belongs to the program, or is the rest of a sentence.
        is_argument = not word.startswith("-") and not before.startswith("-")
        if word == "--" or (is_argument and (before or command in ("run", "r"))):
            break
        if re.fullmatch(r"--[a-z][\w-]*|-[A-Za-z]", flag):
            found.cargo_flags.append((command, flag))
        listed = value if flag == "--features" else word if before in ("--features", "-F") else ""
        for name in re.findall(r"[\w/-]+", listed):
            owner, _, feature = name.rpartition("/")
            found.crate_features.append((owner or package, feature))


def _read_manifest(found: Mentions, manifest: dict[str, Any]) -> None:
    if isinstance(manifest.get("features"), dict):
        found.defined |= set(manifest["features"])
    for table in (manifest, manifest.get("dependencies"), manifest.get("dev-dependencies")):
        for name, entry in table.items() if isinstance(table, dict) else ():
            if isinstance(entry, dict) and isinstance(entry.get("features"), list):
                found.crate_features += [(str(entry.get("package", name)), str(f)) for f in entry["features"]]
