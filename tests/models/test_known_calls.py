"""Calls that a server or a function leaves in the text are read, or else counted as unread."""

from importlib.metadata import distribution
from pathlib import Path

import pytest

from pytest_modeleval.models.tool_calls import Call, Malformed, read_calls
from pytest_modeleval.records import Reply
from pytest_modeleval.runs.store import load_run

ARGUMENTS = {"sku": "42", "note": 'Say "f(x=1)",\nthen [stop]', "count": -2, "sizes": [1.5], "rush": True}
JSON_TYPES = {str: "string", int: "integer", list: "array", bool: "boolean"}
PROPERTIES = {key: {"type": JSON_TYPES[type(value)], "description": key} for key, value in ARGUMENTS.items()}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": []}
TOOLS = [
    {"type": "function", "function": {"name": "order", "description": "Orders.", "parameters": PARAMETERS}}
]
TWO = Call("order", {"count": 2})


def read(text):
    return read_calls(Reply(text), TOOLS)


@pytest.mark.parametrize(
    "family",
    [
        *("qwen3_coder", "qwen3_5_think", "nemotron_3_nano", "glm4moe", "glm4_7", "glm5", "gemma4"),
        *("deepseekv4_1_flash", "lfm2_2_5", "olmo3_instruct"),
    ],
)
def test_calls_are_read_as_the_family_s_own_template_writes_them(family):
    from transformers.utils.chat_template_utils import render_jinja_template

    template = Path(distribution("trl").locate_file(f"trl/chat_templates/{family}.jinja")).read_text()
    call = {"id": "abcdefghi", "type": "function", "function": {"name": "order", "arguments": ARGUMENTS}}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": [call] * 2},
    ]
    [text], _ = render_jinja_template([messages], TOOLS, chat_template=template, bos_token="", eos_token="")
    assert read(text.rpartition("Go.")[2])[1] == [Call("order", ARGUMENTS)] * 2


@pytest.mark.parametrize(
    ("text", "around", "calls"),
    [
        ("<function=order><parameter=count>2</parameter></function>", "", [TWO]),
        (
            "Wait.\n<function=order>\n<parameter=count>\n2\n</parameter>\n</function>\n</tool_call>",
            "Wait.",
            [TWO],
        ),
        ("<tool_call><function=order></function></tool_call>", "", [Call("order", {})]),
        ('<function=order>{"count": 2}</function>', "", [TWO]),
        ("<tool_call>order</tool_call>", "", [Call("order", {})]),
        ("[order(count=2), order(sku='a', rush=True)]", "", [TWO, Call("order", {"sku": "a", "rush": True})]),
        ("[order(count=2)]\nOne moment.", "One moment.", [TWO]),
        (
            'I use `order`. <function=order>{"note": "`a`"}</function>',
            "I use `order`.",
            [Call("order", {"note": "`a`"})],
        ),
        ('```\n<function=order>{"count": 2}</function>\n```', "```\n\n```", [TWO]),
        ("<function=lost></function>", "", [Call("lost", {})]),
        ("<|python_start|>[order(count=2)]<|python_end|>", "", [TWO]),
        (
            '<minimax:tool_call>\n<invoke name="order">\n<parameter name="count">2</parameter>\n</invoke>\n'
            "</minimax:tool_call>",
            "",
            [TWO],
        ),
        (
            '<tool_call>{"name": "order", "arguments": {"note": "<function=f>"}}</tool_call>',
            "",
            [Call("order", {"note": "<function=f>"})],
        ),
    ],
)
def test_a_call_is_read(text, around, calls):
    assert read(text) == (around, calls)


@pytest.mark.parametrize(
    "text",
    [
        *("[print(x=3)]", "[1, 2]", "Use [order(count=2)] for that.", "order(2) it is"),
        "[order(n) for n in range(3)]",
        "[order(count=2)] would cost too much, so I did not.",
        "[order(count=2)](https://example.com) explains it.",
        'A BPEL step is <invoke name="Billing" partnerLink="bank"/>.',
        "Qwen writes <function=name> tags.",
        "I would write `<function=order><parameter=count>2</parameter></function>`. Shall I?",
        'The form is:\n```\n<function=order>{"count": 2}</function>\n```',
    ],
)
def test_an_answer_that_shows_code_is_no_call(text):
    assert read(text) == (text, [])


@pytest.mark.parametrize(
    "text",
    [
        "<function=order><parameter=count>2",
        "<function=order>count=2</function>",
        "[order(2)]",
        "[order(count=two)]",
        "[order(count=2",
        "<tool_call>order<arg_key>count</arg_key>2</tool_call>",
        '<invoke name="order"><count>2</count></invoke>',
    ],
)
def test_a_broken_call_is_not_taken_for_an_answer(text):
    with pytest.raises(Malformed, match="Write a call as"):
        read(text)


AGENT = """
WRITTEN = [
    "Two bolts are in reserve.",
    "I can reserve them (if you like).",
    "<|tool_call_begin|>functions.reserve:0<|tool_call_argument_begin|>{}<|tool_call_end|>",
    '<function name="reserve"><param name="sku">bolt</param></function>',
    "Action: reserve",
    "Now reserve(sku='bolt')",
    "[reserve('bolt')]",
]

def answer(messages, tools):
    return "Sorry." if len(messages) > 1 else WRITTEN[int(messages[0]["content"].split()[1])]
"""


def test_the_report_says_how_many_replies_had_a_call_that_went_unread(project):
    project.write("agent.py", AGENT)
    project.suite('tools = "pytest_modeleval.scorers.stock:Stock"', n=7, initial_state={})
    result = project.run("py:agent:answer", out="run")
    result.stdout.fnmatch_lines(["*quiz: what looks like a tool call went unread in 5 replies*"])
    replies = load_run(project.path / "run").results.replies
    assert [reply.meta.get("unread_calls", 0) for reply in replies.values()] == [0, 0, 1, 1, 1, 1, 1]
