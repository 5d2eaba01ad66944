"""Style rules for Rust, checked on the syntax tree. `RULES`, at the end, lists them.

Each rule is a function that yields a `_Finding` for every place where a program breaks it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tree_sitter import Node

from pytest_modeleval.rust import documentation, syntax
from pytest_modeleval.rust.program import Program
from pytest_modeleval.rust.syntax import field, find, last_name, line, text

Rule = Literal["no_unwrap", "error_enum", "pub_docs", "no_body_comments", "no_index_loops"]


@dataclass(frozen=True, order=True)
class Violation:
    line: int
    """In the reply."""
    rule: str
    description: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.rule}: {self.description}"


class _Finding(NamedTuple):
    line: int
    """In the program."""
    description: str
    offset: int | None = None
    """Its first byte in the program, where that is known."""


def _at(node: Node, description: str) -> _Finding:
    return _Finding(line(node), description, node.start_byte)


def violations(program: Program, rules: Iterable[Rule]) -> list[Violation]:
    """Where the reply breaks the rules, in the order of its lines. The prefix does not count."""
    distinct = set()
    for rule in rules:
        for finding in RULES[rule](program):
            reply_line = program.reply_line(finding.line)
            if reply_line and not program.in_prefix(finding.offset):
                distinct.add(Violation(reply_line, rule, finding.description))
    return sorted(distinct)


def syntax_errors(program: Program) -> list[Violation]:
    """The first place that does not parse, if there is one. Such code could hide any violation."""
    if not program.tree.has_error:
        return []
    broken = next((node for node in find(program.tree) if node.is_error or node.is_missing), program.tree)
    return [Violation(program.reply_line(line(broken)) or 1, "syntax", "the code does not parse")]


# no_unwrap


def _no_unwrap(program: Program) -> Iterator[_Finding]:
    """No call of `unwrap` or `expect`, in the code or in the examples of its doc comments."""
    defined = {field(function, "name") for function in find(program.tree, "function_item")}
    yield from _unwrap_calls(program.tree, defined)
    for example in documentation.examples(program):
        # An example is parsed by itself, so its lines and offsets are not the program's.
        for call in _unwrap_calls(syntax.parse(example.code), defined):
            yield _Finding(example.line + call.line - 1, call.description)


def _unwrap_calls(tree: Node, defined_functions: set[str]) -> Iterator[_Finding]:
    # Tokens show the calls inside a macro's arguments too.
    tokens = syntax.tokens(tree)
    # The padding gives every token two neighbours before it and one after.
    words = ["", "", *map(text, tokens), ""]
    for position, token in enumerate(tokens):
        receiver, separator, name, following = words[position : position + 4]
        if name not in ("unwrap", "expect") or "identifier" not in token.type:
            continue
        is_call = separator == "::" or (separator == "." and following == "(")
        # A parser, for one, may have an `expect` of its own.
        is_own_method = receiver in ("self", "Self") and name in defined_functions
        if is_call and not is_own_method:
            yield _at(token, f"calls {name}()")


# error_enum

CATCH_ALL_ERROR = re.compile(
    r"&|\("  # a reference, a tuple or `()`
    r"|(\w+::)*(String|Box|Cow|Rc|Arc|Vec|[iu](8|16|32|64|128|size)|bool|char)\b"
    r"|(anyhow|eyre)::|impl\b"
)
"""The start of an error type that does not tell a caller which errors there can be."""
EXEMPT_ERROR = re.compile(r"(\w+::)*(fmt::Error|Infallible)$|[_!]$|Self::")
"""Error types that are no choice of the code's: formatting's, none at all, an inferred or associated one."""
STRING_ARGUMENT = re.compile(r'\(\s*(r?#*"|format!|String::from)')
"""The arguments of a call, if they start with a string literal, `format!` or `String::from`."""


def _error_enum(program: Program) -> Iterator[_Finding]:
    """Errors are enums of the code's own, with hand-written impls of `Display` and `Error`.

    A library's error type, such as `io::Error`, breaks the rule only where a function chooses to return it
    and the code has no error type of its own.
    """
    tree = program.tree
    own_types = {field(node, "name"): node for node in find(tree, "enum_item", "struct_item")}
    aliases = {field(node, "name"): field(node, "type") for node in find(tree, "type_item")}
    type_parameters = {field(node, "name") for node in find(tree, "type_parameter")}
    traits = _implemented_traits(tree)
    chosen_return_types = _chosen_return_types(tree)

    own_errors = set()
    for name, node in own_types.items():
        if "Error" in traits.get(name, ()) or (node.type == "enum_item" and name.endswith("Error")):
            own_errors.add(name)

    library_errors = []
    for node, written in _error_types(tree):
        error = aliases.get(written, written)
        name = error.split("<")[0].removeprefix("crate::").removeprefix("super::")
        if name in own_types:
            own_errors.add(name)
        elif CATCH_ALL_ERROR.match(error):
            yield _at(node, f"the error type is {error}")
        elif node in chosen_return_types and error not in type_parameters and not EXEMPT_ERROR.match(error):
            description = f"the error type is {error}, not an enum of the code's own"
            library_errors.append(_at(node, description))

    if not own_errors:
        yield from library_errors
    for name in own_errors:
        yield from _check_own_error(name, own_types[name], traits.get(name, set()))
    yield from _string_errors(tree)


def _implemented_traits(tree: Node) -> dict[str, set[str]]:
    """By type, the last names of the traits that it has an `impl` of. An import's `as` is seen through."""
    real_names = {name: last_name(path) for name, path in syntax.imports(tree)}
    traits: dict[str, set[str]] = {}
    for impl in find(tree, "impl_item"):
        trait = last_name(field(impl, "trait"))
        traits.setdefault(last_name(field(impl, "type")), set()).add(real_names.get(trait, trait))
    return traits


def _chosen_return_types(tree: Node) -> set[Node | None]:
    """The return types that the code was free to choose: all but those of traits' methods and of tests."""
    trait_methods: set[Node] = set()
    for impl in find(tree, "impl_item"):
        if field(impl, "trait"):
            body = impl.children[-1]
            trait_methods.update(body.children)
    return {
        function.node.child_by_field_name("return_type")
        for function in syntax.declarations(tree, "function_item")
        if function.node not in trait_methods and not function.is_test
    }


def _error_types(tree: Node) -> Iterator[tuple[Node, str]]:
    """Each place that names an error type, and that type: in a `Result<...>`, or as a trait's `type Err`."""
    imported = dict(syntax.imports(tree))
    for node in find(tree, "generic_type"):
        name = field(node, "type")
        argument_list = node.child_by_field_name("type_arguments")
        if last_name(name) != "Result" or argument_list is None:
            continue
        arguments = [child for child in argument_list.named_children if child.type not in syntax.COMMENTS]
        path = imported.get(name, name)
        if len(arguments) > 1:
            yield node, text(arguments[1])
        elif "::" in path and not path.startswith(("crate", "super")):
            # A library's alias, such as `io::Result<T>`, stands for the `Error` beside it.
            yield node, path.removesuffix("Result") + "Error"
    for node in find(tree, "type_item"):
        if field(node, "name") in ("Err", "Error") and node.parent != tree:
            yield node, field(node, "type")


def _check_own_error(name: str, definition: Node, traits: set[str]) -> Iterator[_Finding]:
    missing = [trait for trait in ("Display", "Error") if trait not in traits]
    if definition.type != "enum_item":
        yield _at(definition, f"{name} is a struct, not an enum")
    elif missing:
        yield _at(definition, f"{name} has no hand-written impl of {' or '.join(missing)}")


def _string_errors(tree: Node) -> Iterator[_Finding]:
    """Each `Err("...")` or `Err(format!(...))`."""
    for call in find(tree, "call_expression"):
        is_err = call.children[0].type == "identifier" and field(call, "function") == "Err"
        if is_err and STRING_ARGUMENT.match(field(call, "arguments")):
            yield _at(call, "the error is a string")


# pub_docs and no_body_comments


def _pub_docs(program: Program) -> Iterator[_Finding]:
    for item in documentation.public_items(program):
        if not item.documented:
            yield _Finding(item.line, f"{item.name} has no doc comment")


def _no_body_comments(program: Program) -> Iterator[_Finding]:
    # Nodes come in the order of the text, so a comment is inside a function if one has yet to end.
    function_end = 0
    for node in find(program.tree, "function_item", *syntax.COMMENTS):
        if node.type == "function_item":
            if not _is_added_function(node, program):
                function_end = max(function_end, node.end_byte)
        elif node.start_byte < function_end:
            yield _at(node, "a comment inside a function")


def _is_added_function(function: Node, program: Program) -> bool:
    """Whether it is the function that `assemble` put around the reply's loose statements."""
    return not program.reply_line(line(function)) and field(function, "name") in ("main", "example")


# no_index_loops

RANGE_ADAPTERS = ("rev", "step_by", "into_iter")
"""Methods after which a range still yields plain indices."""
LENGTH_CONDITION = re.compile(r"\(?(?P<counter>\w+)\s*(<=?|!=)\s*[\w.]+\.len\(\).*")
"""A condition such as `i < values.len()`."""


def _no_index_loops(program: Program) -> Iterator[_Finding]:
    """No `for i in 0..n`, and no `while i < v.len()` whose body has `i += 1`."""
    for loop in find(program.tree, "for_expression"):
        pattern = field(loop, "pattern")
        if pattern != "_" and _is_number_range(loop.child_by_field_name("value")):
            yield _at(loop, f"for {pattern} in {field(loop, 'value')}")
    for loop in find(program.tree, "while_expression"):
        condition = field(loop, "condition")
        match = LENGTH_CONDITION.fullmatch(condition)
        if match and re.search(rf"\b{match['counter']}\s*\+= 1\b", field(loop, "body")):
            yield _at(loop, f"while {condition}")


def _is_number_range(node: Node | None) -> bool:
    """True for `0..n` and `(0..n).rev()`. False for `(0..n).map(f)` and `'a'..='z'`."""
    while node and node.type in ("call_expression", "field_expression", "parenthesized_expression"):
        if node.type == "field_expression" and field(node, "field") not in RANGE_ADAPTERS:
            return False
        node = node.named_children[0]
    if node is None or node.type != "range_expression":
        return False
    return not text(node).startswith(("'", "b'"))


RULES: dict[Rule, Callable[[Program], Iterator[_Finding]]] = {
    "no_unwrap": _no_unwrap,
    "error_enum": _error_enum,
    "pub_docs": _pub_docs,
    "no_body_comments": _no_body_comments,
    "no_index_loops": _no_index_loops,
}
