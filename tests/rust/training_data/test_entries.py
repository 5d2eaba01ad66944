import json

import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.rust.training_data.entries import read_entries

CODE = "```yaml\n---\n### User\n<!-- source: no -->\n```"
MARKDOWN = (
    f"# Title\n\n<!-- source: a.md -->\n### User\n\nHi\n\n### Assistant\n{CODE}\n\n### Rejected\nNo\n\n---\n"
    "### User\nOne\n### Assistant\nTwo\n### user:\nThree\n### Assistant\nFour\n---\n"
)


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_entries(tmp_path / name)


@pytest.mark.parametrize("saved", [MARKDOWN, MARKDOWN.replace("\n", "\r\n").encode("utf-8-sig")])
def test_markdown(tmp_path, saved):
    first, second = read(tmp_path, "a.md", saved)
    assert first.record == {
        "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": CODE}],
        "source": "a.md",
        "rejected": "No",
    }
    assert second.place.endswith("a.md, line 19")
    assert second.replies == ("Two", "Four")


def test_chat_rows_keep_what_they_hold(tmp_path):
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "Hello"}]},
    ]
    (entry,) = read(tmp_path, "a.jsonl", json.dumps({"messages": messages, "id": "007"}))
    assert (entry.record, entry.replies) == ({"messages": messages, "id": "007"}, ("Hello",))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.md",
            "### User\nHi\n### Assistant\n```rust\nfn f() {}\n---\n",
            "line 4: this code fence is never",
        ),
        ("a.md", "### User\nHi\n### Assistant\nA\n\n---\n\nMore of it\n", "line 8: 'More of it' follows"),
        ("a.md", "### User\nHi\n", "line 1: the entry's headings are user"),
        ("a.md", "### User\nA\n### Assistant\nB\n### Rejected\nC\n### User\nD", "put `---` between"),
        ("a.md", "### User\nA\n### Assistant\nB\n## User\nC", "line 5: '## User' is no heading"),
        ("a.md", "Nothing here.", "holds no conversation"),
        ("a.jsonl", '{"text": "Hi"}', "line 1: messages is None"),
        ("a.jsonl", '{"messages": [{"role": "gpt", "content": "Hi"}]}', "none of the roles"),
        ("a.jsonl", '{"messages": [{"role": "user", "content": "Hi"}]}', "no assistant message"),
        ("a.jsonl", '{"messages": [{"role": "assistant", "content": 7}]}', "not text"),
        ("a.jsonl", '{"messages": [{"role": "user"}]}', "a user message has no content"),
        ("a.csv", "a,b", "not a .jsonl"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, name, content, message):
    with pytest.raises(Misuse, match=message):
        read(tmp_path, name, content)
