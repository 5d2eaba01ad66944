from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval import reasoning
from pytest_modeleval.reasoning import find_stop, has_reasoned, is_unclosed, without_reasoning
from pytest_modeleval.records import Decoding, Reply


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        (" 8 ", " 8 "),
        ("<think>6?</think>\n8", "8"),
        ("<think>maybe 8", ""),
        ("it could be 8</think>no", "no"),
        ("<think>a</think>8<think>b", "8"),
        ("<think>a</think>b</think>8", "8"),
    ],
)
def test_the_answer_without_reasoning(output, answer):
    assert without_reasoning(output) == answer


@pytest.mark.parametrize(
    ("output", "kept"),
    [("a\nb", "a"), ("<think>a\nb", None), ("\n<think>a\n</think>\n\n8\n9", "\n<think>a\n</think>\n\n8")],
)
def test_a_stop_string_counts_only_outside_reasoning(output, kept):
    at = find_stop(output, ["\n"])
    assert (None if at is None else output[:at]) == kept


def test_a_tag_in_quotes_is_only_mentioned():
    answer = 'Drop `<think>` with s.replace("</think>", "").'
    assert without_reasoning(answer) == answer
    assert without_reasoning(f"<think>About '</think>' tags.</think>{answer}") == answer


MARKUPS = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]
MENTIONS = [
    '```python\nclean = re.sub(r"<think>.*?</think>", "", reply)\n```',
    '    return re.sub(r"(?s)<think>.*?</think>", "", reply)',
    "```python\ndef strip(reply):\n    # drop everything up to </think>\n    return reply\n```",
    "def strip(reply):\n    # drop everything up to </think>\n    return reply",
    '```\nSAMPLE = """\n<think>\nhm\n</think>\n"""\n```',
    "```js\nreply.replace(/<think>[^]*?<\\/think>/, '')\n```",
    "Models open with a <think> tag, and the rest is nonsense.",
    "Wrap it in <think>...</think> tags.",
    "The tags <think> and </think> hold it; Mistral has [THINK] and [/THINK].",
    "Use <think></think> for none.",
    "reply.replace(/<think>.*?</think>/s, x)",
    "It ends with </think>.",
    "Split at `x.split('</think>')[-1]`, or at `<|channel|>final<|message|>`.",
    "It's 8<|end|>",
]


@pytest.mark.parametrize(("opens", "closes"), MARKUPS)
def test_every_known_markup_is_read(opens, closes):
    assert without_reasoning(f"{opens}Oslo?{closes}Bergen") == "Bergen"
    assert (without_reasoning(f"{opens}Oslo?"), is_unclosed(f"{opens}Oslo?")) == ("", True)
    assert find_stop(f"{opens}Oslo?{closes}Bergen?", ["?"]) == len(f"{opens}Oslo?{closes}Bergen")
    assert has_reasoned(f"{opens}Oslo?{closes}Bergen")
    assert not has_reasoned(f"{opens}\n{closes}Bergen")


@pytest.mark.parametrize(
    "output",
    [
        "Oslo?</seed:think>Bergen",
        "<think>Oslo?</seed:think>Bergen",
        "<|channel|>final<|message|>Bergen<|return|>",
        "<|channel|>analysis<|message|>Oslo?<|end|><|start|>assistant<|channel|>final<|message|>Bergen<|end|>",
        "analysisOslo?assistantfinalBergen",
        '<think>It\'s 5" to "Oslo"</think>Bergen',
        "<think>```\nOslo\n</think>Bergen",
        "```python\nOslo\n</think>Bergen",
        "<think>Drop the </think> tag. Oslo?\n</think>Bergen",
        "<think><thinking>a</thinking>Oslo?</think>Bergen",
    ],
)
def test_untidy_reasoning_is_not_the_answer(output):
    assert without_reasoning(output) == "Bergen"


def test_reasoning_ends_where_its_only_closing_tag_might_be_a_mention():
    assert without_reasoning("<think> reasoning here </think> answer here") == "answer here"
    assert without_reasoning("<think>```\nOslo\n</think>\n```\nBergen\n```") == "```\nBergen\n```"


@pytest.mark.parametrize("answer", MENTIONS)
def test_a_tag_in_code_or_prose_is_part_of_the_answer(answer):
    assert (without_reasoning(answer), is_unclosed(answer)) == (answer, False)
    assert without_reasoning(f"<think>Hm.\n</think>\n{answer}") == answer.lstrip()


def test_cut_off_reasoning_about_tags_has_no_answer():
    assert without_reasoning(f"<think>Try\n{MENTIONS[0]}\nor perhaps 8") == ""


@given(st.lists(st.sampled_from([*MARKUPS[0], *MARKUPS[3], "a", " ", "\n", ".", '"', "`", "```\n"])))
def test_reasoning_that_opens_a_reply_never_shows(pieces):
    assert "Oslo" not in without_reasoning("<think>Oslo" + "".join(pieces))


@pytest.mark.parametrize(
    "piece", ["<think>a </think> b\n", "<think>\n```\n</think>\n```\n", "```a\n", "\" `'"]
)
def test_the_work_does_not_grow_with_the_square_of_the_length(monkeypatch, piece):
    scanned, marks = [], reasoning._marks
    monkeypatch.setattr(reasoning, "_marks", lambda *a: (scanned.append(1) or mark for mark in marks(*a)))
    without_reasoning("</think>" + piece * 2000)
    assert len(scanned) < 20 * 2000


def test_a_suite_s_tags_travel_with_the_reply():
    said = "<scratch>Oslo?</scratch>Bergen"
    reply = Reply(said, turn_outputs=[said, said]).tagged(
        Decoding(reasoning_tags=("<scratch>", "</scratch>"))
    )
    assert [reply.text, *(turn.text for turn in reply.turns)] == ["Bergen"] * 3
    assert reply.tagged(Decoding()).text == said
    with pytest.raises(ValueError, match="reasoning_tags"):
        Decoding(reasoning_tags=(" ", "</a>"))


def test_a_run_parses_each_reply_once(project, monkeypatch):
    parses, parse = Counter(), reasoning._parse

    def counted(output, possible):
        parses[output] += 1
        return parse(output, possible)

    monkeypatch.setattr(reasoning, "_parse", counted)
    monkeypatch.setattr(reasoning, "_remembered", {})
    project.write(
        "evals/conftest.py",
        """
        from pytest_modeleval import scorer

        @scorer
        def mine(text, *, reply):
            return reply.text == text
        """,
    )
    project.suite(
        """
        [metrics]
        correct = "stated_number"
        mine = "mine"
        leak = { scorer = "leak", protected = "swordfish" }
        """,
        n=5,
    )
    # One side opens its reasoning, and the other leaves that to its chat template.
    outputs = {
        "old.jsonl": [f"<think>Is it {i + 1}?\n</think>{i}" for i in range(5)],
        "new.jsonl": [f"It may be {i + 1}.\n</think>{i or 9}" for i in range(5)],
    }
    for file, replies in outputs.items():
        project.rows(file, [{"id": f"q{i}", "output": output} for i, output in enumerate(replies)])

    result = project.run("new.jsonl", out="run", baseline=project.baseline("old.jsonl"))

    assert result.ret == 0
    assert parses == dict.fromkeys(outputs["old.jsonl"] + outputs["new.jsonl"], 1)


def test_what_is_remembered_depends_on_the_tags_and_is_bounded(monkeypatch):
    monkeypatch.setattr(reasoning, "_remembered", {})
    monkeypatch.setattr(reasoning, "_MAX_REMEMBERED", 2)
    output = "<a>\ud83d</a><b>two</b>"
    for _ in range(2):
        assert without_reasoning(output, ("<a>", "</a>")) == "<b>two</b>"
        assert without_reasoning(output, ("<b>", "</b>")) == "<a>\ud83d</a>"
        assert without_reasoning(output, ("<c>", "</c>")) == output
        assert len(reasoning._remembered) <= 2
