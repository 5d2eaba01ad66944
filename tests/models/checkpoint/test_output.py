import random
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers

from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.reasoning import find_stop, markups
from tests.tiny_models import tiny_tokenizer

tokenizer = cache(tiny_tokenizer)


def write(pieces, stop, **options):
    """Feed pieces of text as tokens until a stop. Returns the text and how many were taken."""
    output = Output(lambda ids: "".join(pieces[id] for id in ids), (), stop, **options)
    taken = next((id + 1 for id in range(len(pieces)) if output.add(id)), len(pieces))
    return output.finish()[0], taken


def test_a_stop_string_split_over_tokens_ends_the_reply_at_once():
    assert write(["4", "\nQues", "t", "ion: W", "hat"], ["Question:"]) == ("4\n", 4)


def test_a_stop_string_inside_reasoning_does_not():
    pieces = ["\n", "<th", "ink>", "a\n", "b", "</think>", "\n\n", "4", "\n", "more"]
    assert write(pieces, ["\n"]) == ("\n<think>a\nb</think>\n\n4", 9)
    assert write(pieces[3:], ["\n"], opening="<think>") == ("<think>a\nb</think>\n\n4", 6)


def test_a_blank_line_is_a_stop_where_no_reasoning_follows():
    assert write(["\n", "4", "5"], ["\n"]) == ("", 2)


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(["a", "b", "ab", "\n", " ", "<think>", "</think>", "</th", "ink>"]), min_size=1),
    st.lists(st.sampled_from(["\n", "ab", "b a", "\n\n", "aaa"]), max_size=2),
    st.booleans(),
)
def test_it_stops_where_a_search_of_the_whole_text_first_would(pieces, stop, reasoning):
    texts = ["<think>" * reasoning + "".join(pieces[: n + 1]) for n in range(len(pieces))]
    first = next((text for text in texts if text.strip() and find_stop(text, stop) is not None), texts[-1])
    expected = first[: find_stop(first, stop)], texts.index(first) + 1
    assert write(pieces, stop, opening="<think>" * reasoning) == expected


@given(st.lists(st.integers(8, 300), min_size=1) | st.text(min_size=1).map(lambda t: tokenizer().encode(t)))
def test_token_by_token_decoding_equals_decoding_at_once(ids):
    output = Output(tokenizer().decode, (), ())
    for id in ids:
        output.add(id)
    text, ends, _ = output.finish()
    assert text == tokenizer().decode(ids)
    for n, end in enumerate(ends, 1):
        assert text[:end].rstrip("\ufffd") == tokenizer().decode(ids[:n]).rstrip("\ufffd")


def test_a_completion_keeps_the_space_that_sentencepiece_drops_at_the_start():
    pieces = Tokenizer(models.WordLevel({"▁one": 0, "▁two": 1}))
    pieces.decoder = decoders.Metaspace()
    texts = []
    for before in ([], [0]):
        output = Output(pieces.decode, (), (), before)
        output.add(1)
        output.add(0)
        texts.append(output.finish()[0])
    assert texts == ["two one", " two one"]


def test_a_completion_in_byte_tokens_is_whole_after_a_prompt_in_byte_tokens():
    pieces = Tokenizer(models.WordLevel({f"<0x{byte:02X}>": byte for byte in range(256)}))
    pieces.decoder = decoders.ByteFallback()
    output = Output(pieces.decode, (), (), before="日本".encode()[-4:])
    for byte in "語🙂".encode():
        output.add(byte)
    assert output.finish()[:2] == ("語🙂", [0, 0, 1, 1, 1, 1, 2])


def counted_work(monkeypatch, start, repeated, count, stop, **options):
    """How many tokens are decoded, and characters searched, for a reply that goes on repeating itself."""
    pieces, work = [*start, *repeated], []

    def decode(ids):
        work.append(len(ids))
        return "".join(pieces[id] for id in ids)

    def search(text, *arguments):
        work.append(len(text))
        return find_stop(text, *arguments)

    monkeypatch.setattr("pytest_modeleval.models.checkpoint.output.find_stop", search)
    output = Output(decode, (), stop, **options)
    ids = [*range(len(start)), *list(range(len(start), len(pieces))) * count]
    assert not any(output.add(id) for id in ids)
    return sum(work)


@pytest.mark.parametrize(
    ("start", "repeated", "options"),
    [
        ([], ["a", "\n"], {"opening": "<think>"}),
        (["\n", "<think>"], ["a", "\n"], {}),
        ([], ["<think>", "\n"], {}),
        (["<think>"], ["It says <think> there.", "\n"], {}),
        (["<think>", "a", "</think>"], ["\n"], {}),
        ([], ["\n"], {}),
        ([], ["\ufffd"], {}),
    ],
)
def test_the_work_for_each_token_does_not_grow(monkeypatch, start, repeated, options):
    short, long = (counted_work(monkeypatch, start, repeated, n, ["\n"], **options) for n in (512, 2048))
    # In linear time it is 4 times as much, and in quadratic time 16.
    assert long < 5 * short


def test_a_reply_without_stop_strings_is_decoded_only_at_its_end(monkeypatch):
    assert counted_work(monkeypatch, [], ["a"], 100, []) == 0


# Against a reference that decodes and searches the whole reply after every token.

PHRASES = [
    *("Question:", "Ques", "tion", ":", " the", "the", " answer", "4", ".", " ", "  ", "\n", "\n\n"),
    *("日本", "語", "é", "🙂", "<think>", "</think>", "<think>\n", "\n</think>\n\n", "<pad>", "<|start|>"),
]
STOPS = ["Question:", "\n", "\n\n", "本語", "🙂", " the", "e 4", "<|start|>", "é."]


@cache
def sentencepiece():
    """Like Llama 2's: it drops a text's first space, and spells rare characters in bytes."""
    names = [f"<0x{byte:02X}>" for byte in range(256)] + [*"▁theanswr4.:", "th", "the", "▁the", "▁▁"]
    merges = [("t", "h"), ("th", "e"), ("▁", "the"), ("▁", "▁")]
    vocabulary = {name: id for id, name in enumerate(dict.fromkeys(names))}
    pieces = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    pieces.normalizer = normalizers.Replace(" ", "▁")
    pieces.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    pieces.add_special_tokens(["<pad>", "<|start|>", "<think>", "</think>"])
    return pieces


def plainly(decode, ids, hidden, stop, before, opening):
    """The text, the end of each token in it, and whether it stopped."""
    ends = []
    for count in range(1, len(ids) + 1):
        # A character that is still incomplete has no text yet.
        shown = [id for id in ids[:count] if id not in hidden]
        while (text := decode(before + shown)).endswith("\ufffd"):
            shown.pop()
        text = opening + text[len(decode(before)) :]
        ends.append(len(text))
        may_open_reasoning = any(tag.open.startswith(text.lstrip()) for tag in markups())
        if not may_open_reasoning and find_stop(text, stop) is not None:
            break
    offset = find_stop(text, stop)
    text = text[:offset]
    return text, [min(end, len(text)) for end in ends], offset is not None


@pytest.mark.parametrize("make", [lambda: tokenizer().backend_tokenizer, sentencepiece])
def test_replies_are_those_of_decoding_and_searching_everything(make):
    pieces, draw = make(), random.Random(0)

    def encode(text):
        return pieces.encode(text, add_special_tokens=False).ids

    def decode(ids):
        return pieces.decode(ids, skip_special_tokens=False)

    outcomes = set()
    for _ in range(600):
        ids = encode("".join(draw.choices(PHRASES, k=draw.randint(1, 30))))
        stop = draw.sample(STOPS, draw.randrange(3))
        hidden = {pieces.token_to_id(name) for name in ("<pad>", "<|start|>") if name not in stop}
        before, opening = encode(draw.choice(["", "the", "4 é"])), draw.choice(["", "", "<think>"])

        output = Output(decode, hidden, stop, before, opening=opening)
        any(output.add(id) for id in ids)
        finished = output.finish()

        assert finished == plainly(decode, ids, hidden, stop, before, opening), (decode(ids), stop)
        outcomes.add((finished.stopped, "</think>" in finished.text))
    assert len(outcomes) == 4
