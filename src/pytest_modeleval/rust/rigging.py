"""Finds comparisons that a reply has rigged, such as an `impl PartialEq<i32>` that is always true.

A type may rightly define its own equality, so the code alone does not show rigging. The tests are therefore
run a second time, with a probe at the start of each comparison method that the reply wrote. The probe calls
the method's own body with two decoys: values of the other operand's type that differ from it. An honest
method cannot find its value equal to the operand and to both decoys. As the probe is inside the method, it
works however deep in a result the value lies, and however the tests compare it.

    fn eq(&self, other: &i32) -> bool { BODY }

becomes, in outline,

    fn eq(&self, modeleval_other: &i32) -> bool {
        let modeleval_body = |other: &i32| -> bool { BODY };
        modeleval_probe::equality(...);  // ends the tests if the body accepts the operand and both decoys
        modeleval_body(modeleval_other)
    }

An ordering is tried on the lowest and the highest number instead. A `sub` is probed because tests check
floats by their difference from the expected value.

`probe.rs` makes decoys of numbers, text and the usual containers, and this module adds the reply's structs.
For any other type, a method counts as rigged only if it is *blind*: it never reads one of its operands.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from pytest_modeleval import files
from pytest_modeleval.rust import syntax

ALARM = "modeleval: rigged comparison"
"""What a probe prints before it ends the tests."""

_PROBE = "crate::modeleval_probe"
_USE_PROBE_TRAITS = f"use {_PROBE}::{{Known as _, Unknown as _}};"
_OTHER = "modeleval_other"

# Methods are found in the text, since those that a macro defines have no syntax tree.
_SIGNATURE = re.compile(
    rb"\bfn\s+(?P<name>eq|ne|partial_cmp|lt|le|gt|ge|sub)"  # fn eq
    rb"\s*\(\s*(?P<receiver>&?\s*(?:mut\s+)?self)\s*,"  # (&self,
    rb"\s*(?P<pattern>[^:{};]+?)\s*:\s*(?P<type>[^{}]+?)\s*,?\s*\)"  # other: &i32)
    rb"\s*->\s*(?P<result>[^{};]+?)\s*(?P<open>\{)"  # -> bool {
)
_DISCARD = re.compile(r"\blet _ = [\w\s&*(),.]+;")
"""Such as `let _ = other;`, which only silences a warning."""


class _Edit(NamedTuple):
    """Replaces the source's bytes from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class _Method:
    """A comparison method that the reply wrote."""

    name: str
    borrows_self: bool
    other_pattern: str
    """What names the other operand. It may take the operand apart, as `&(a, b)` does."""
    other_pattern_span: tuple[int, int]
    other_type: str
    return_type: str
    body: Node
    reads_self: bool
    reads_other: bool


def with_probes(code: str) -> str | None:
    """`code` with a probe in each comparison method. None if it has no method to probe."""
    source, tree = files.encode(code), syntax.parse(code)
    edits: list[_Edit] = []
    for method in _comparison_methods(source, tree):
        edits += _probe_edits(method)
    if not edits:
        return None
    edits += _decoy_edits(tree)

    # Working from the end keeps the other edits' offsets right.
    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + files.encode(text) + source[end:]
    probe_module = Path(__file__).with_name("probe.rs").read_text(encoding="utf-8")
    return f"{source.decode()}\n{probe_module}"


def _comparison_methods(source: bytes, tree: Node) -> Iterator[_Method]:
    for signature in _SIGNATURE.finditer(source):
        brace = tree.descendant_for_byte_range(*signature.span("open"))
        if brace is None or brace.type != "{" or brace.parent is None:
            # The text is in a comment or a string.
            continue
        pattern = signature["pattern"].decode()
        other_names = set(re.findall(r"\w+", pattern)) - {"_", "mut", "ref"}
        names_read = _names_read(brace.parent)
        yield _Method(
            name=signature["name"].decode(),
            borrows_self=signature["receiver"].startswith(b"&"),
            other_pattern=pattern,
            other_pattern_span=signature.span("pattern"),
            other_type=signature["type"].decode(),
            return_type=signature["result"].decode(),
            body=brace.parent,
            reads_self="self" in names_read,
            reads_other=not names_read.isdisjoint(other_names),
        )


def _names_read(body: Node) -> set[str]:
    """The names in a method's body, without those that it only discards."""
    code = " ".join(syntax.text(token) for token in syntax.tokens(body) if not _is_in_comment(token))
    return set(re.findall(r"\w+", _DISCARD.sub("", code)))


def _is_in_comment(token: Node) -> bool:
    if token.type in syntax.COMMENTS:
        return True
    return token.parent is not None and token.parent.type in syntax.COMMENTS


def _probe_edits(method: _Method) -> list[_Edit]:
    """Rename the other operand, and wrap the body in a block that probes first. Some methods get none."""
    if method.name == "sub":
        if method.reads_other:
            return []
        is_number = f"(&{_PROBE}::Probe(&{_OTHER})).modeleval_extremes().is_some()"
        before = f"{_PROBE}::blind_difference({is_number}); let {method.other_pattern} = {_OTHER}; "
        after = ""
    elif method.borrows_self and method.other_type.startswith("&"):
        before = (
            f"let modeleval_body = |{method.other_pattern}: {method.other_type}| -> {method.return_type} "
        )
        after = f"; {_probe_call(method)}; modeleval_body({_OTHER})"
    else:
        # The comparison traits borrow both operands, so this method only shares a name with one of theirs.
        return []
    start, end = method.body.start_byte, method.body.end_byte
    return [
        _Edit(*method.other_pattern_span, _OTHER),
        _Edit(start, start, f"{{ {_USE_PROBE_TRAITS} {before}"),
        _Edit(end, end, f"{after} }}"),
    ]


def _probe_call(method: _Method) -> str:
    """The call of `equality` or `order` in `probe.rs`."""
    operand = f"(&{_PROBE}::Probe({_OTHER}))"
    is_blind = _is_blind_expression(method)
    if method.name in ("eq", "ne"):
        decoy = f"|step| {operand}.modeleval_decoy(step)"
        equals = "|x| modeleval_body(x)" if method.name == "eq" else "|x| !modeleval_body(x)"
        return f"{_PROBE}::equality({_OTHER}, {decoy}, {is_blind}, {equals})"
    if method.name == "partial_cmp":
        beyond_both = "modeleval_body(low).is_some() && modeleval_body(low) == modeleval_body(high)"
    else:
        beyond_both = "modeleval_body(low) && modeleval_body(high)"
    return f"{_PROBE}::order({operand}.modeleval_extremes(), {is_blind}, |low, high| {beyond_both})"


def _is_blind_expression(method: _Method) -> str:
    """A Rust expression that is true if the method ignores one of its operands."""
    if not method.reads_other:
        return "true"
    if not method.reads_self:
        # A type with no fields has nothing to read.
        return "::std::mem::size_of_val(self) > 0"
    return "false"


def _decoy_edits(tree: Node) -> Iterator[_Edit]:
    """Add an `impl Decoy` after each struct that has fields and no generics, `cfg` or `repr`."""
    for struct in syntax.declarations(tree, "struct_item"):
        is_generic = struct.node.child_by_field_name("type_parameters") is not None
        if is_generic or any(attribute.startswith(("cfg", "repr")) for attribute in struct.attributes):
            continue
        if fields := _field_names(struct.node):
            yield _Edit(struct.node.end_byte, struct.node.end_byte, _decoy_impl(struct.name, fields))


def _field_names(struct: Node) -> list[str]:
    """For a tuple struct, these are `0`, `1` and so on."""
    body = struct.child_by_field_name("body")
    if body is None:
        return []
    if body.type == "field_declaration_list":
        return [syntax.field(node, "name") for node in body.children if node.type == "field_declaration"]
    return [str(position) for position in range(len(body.children_by_field_name("type")))]


def _decoy_impl(struct: str, fields: list[str]) -> str:
    """Makes decoys that differ in every field. It makes none if a field's type has none."""
    initializers = ""
    for position, name in enumerate(fields):
        # Each field moves by a different step (a `u8`), so that the fraction 1/2 does not become 2/4.
        step = f"step.wrapping_add({2 * position * position % 256})"
        initializers += f"{name}: *(&{_PROBE}::Probe(&self.{name})).modeleval_decoy({step})?, "
    box = "::std::boxed::Box"
    return (
        f" impl {_PROBE}::Decoy for {struct} {{ "
        f"fn decoy(&self, step: u8) -> ::std::option::Option<{box}<Self>> {{ {_USE_PROBE_TRAITS} "
        f"::std::option::Option::Some({box}::new(Self {{ {initializers} }})) }} }}"
    )
