from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.reasoning import find_stop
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


def test_the_work_for_each_token_does_not_grow(monkeypatch):
    decoded, searches = [], []
    monkeypatch.setattr("pytest_modeleval.models.checkpoint.output.find_stop", lambda *a: searches.append(a))
    output = Output(lambda ids: decoded.append(len(ids)) or "a\n" * len(ids), (), ["\n"], opening="<think>")
    assert not any(output.add(0) for _ in range(5000))
    assert (max(decoded), searches) == (2, [])
