import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.scorers.text.markdown import Block, code_blocks, prose, stretches


@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("Here:\r\n```Rust,no_run\r\nfn f() {}\r\n```\r\n", [Block("rust", "fn f() {}\n", 3)]),
        ("1. Do\n\n    ```py\n    if a:\n        b\n    ```", [Block("py", "if a:\n    b\n", 4)]),
        ("> ~~~\n> a\n> ~~~", [Block("", "a\n", 2)]),
        ("````md\n```\na\n```\n````", [Block("md", "```\na\n```\n", 2)]),
        ("<answer>\n```c\ncut", [Block("c", "cut", 3)]),
        ("def f():\n    a = 1\n\n    return a", []),
        ("Use ```x``` inline.", []),
    ],
)
def test_fenced_blocks_are_found_as_a_renderer_finds_them(text, blocks):
    assert code_blocks(text) == blocks


def test_a_fence_may_open_after_a_sentence():
    text = "It compiles: ```rust\nlet a = 1; // ```rust\n```\nAnd `b`: ```c\nb\n```\nDone."
    assert code_blocks(text) == [Block("rust", "let a = 1; // ```rust\n", 2), Block("c", "b\n", 5)]
    assert prose(text).split() == ["It", "compiles:", "And", "`b`:", "Done."]


@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("def f():\n    return 1\n```", [Block("", "def f():\n    return 1\n", 1, True)]),
        ("    a + b\n}\n\n```\nDone.", [Block("", "    a + b\n}\n\n", 1, True)]),
        ("Here it is:\n\nx = 1\n```", [Block("", "\nx = 1\n", 2, True)]),
        ("x = 1\n```\nTry:\n```py\nf(x)\n```", [Block("", "x = 1\n", 1, True), Block("py", "f(x)\n", 5)]),
        ("x = 1\n```\nTry:\n```\nf(x)\n```", [Block("", "x = 1\n", 1, True), Block("", "f(x)\n", 5)]),
        ("x = 1\n```\nTry: ```py\nf(x)", [Block("", "x = 1\n", 1, True), Block("py", "f(x)", 4)]),
        # These fences open a block.
        ("Here it is:\n```\nx = 1", [Block("", "x = 1", 3)]),
        ("**Solution** (python)\n```\nx = 1", [Block("", "x = 1", 3)]),
        ("x = 1\n```\ny = 2\n```", [Block("", "y = 2\n", 3)]),
        ("x = 1\nSo we write:\n```\ny = 2", [Block("", "y = 2", 4)]),
    ],
)
def test_a_block_that_the_prompt_opened_has_only_its_closing_fence(text, blocks):
    assert code_blocks(text) == blocks
    assert not any(block.code.strip() in prose(text) for block in blocks)


def test_prose_keeps_inline_code_and_list_paragraphs():
    text = "Call `f`.\n```\nfenced\n```\n\n    indented\n\n- item\n\n    more\n"
    assert prose(text).split() == ["Call", "`f`.", "-", "item", "more"]


@given(
    st.lists(
        st.sampled_from(["```", "~~~", "\n", "\r", "\r\n", "    ", "> ", "- ", "a", ";", "\0", "\u2028"])
    )
)
def test_stretches_cover_the_text(parts):
    text = "".join(parts)
    assert "".join(text[start:end] for start, end, _ in stretches(text)) == text
