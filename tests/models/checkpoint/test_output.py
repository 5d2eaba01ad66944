import random
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import PreTrainedTokenizerFast

from pytest_modeleval.models.checkpoint.architecture import served_architecture
from pytest_modeleval.models.checkpoint.output import Output
from pytest_modeleval.models.checkpoint.source import ModelSource
from pytest_modeleval.models.checkpoint.tokenizer import CheckpointTokenizer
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
SPACES = decoders.Replace("▁", " ")
DECODERS = {
    "gemma": decoders.Sequence([SPACES, decoders.ByteFallback(), decoders.Fuse()]),
    "llama 2": decoders.Sequence([SPACES, decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]),
    "t5": decoders.Metaspace(),
    # In these, a token's text depends on the tokens before it.
    "suffix": decoders.BPEDecoder(suffix="▁"),
    "three spaces": decoders.Sequence(
        [SPACES, decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 3)]
    ),
}


def load(kind, folder):
    """A tokenizer that spells rare characters in bytes: byte-level BPE, or else like SentencePiece's."""
    if kind == "byte level":
        saved = tokenizer()
    else:
        names = [f"<0x{byte:02X}>" for byte in range(256)] + [*"▁theanswr4.:", "th", "the", "▁the", "▁▁"]
        merges = [("t", "h"), ("th", "e"), ("▁", "the"), ("▁", "▁")]
        vocabulary = {name: id for id, name in enumerate(names)}
        pieces = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
        pieces.normalizer = normalizers.Replace(" ", "▁")
        pieces.decoder = DECODERS[kind]
        pieces.add_special_tokens(["<pad>", "<|start|>", "<think>", "</think>"])
        saved = PreTrainedTokenizerFast(tokenizer_object=pieces)
    saved.save_pretrained(folder)
    return CheckpointTokenizer(ModelSource(kind, folder), served_architecture())


def plainly(ids, decode, hidden, stop, before, opening):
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


def finished(ids, *arguments, **options):
    output = Output(*arguments, **options)
    for id in ids:
        if output.add(id):
            break
    return output.finish()


@pytest.mark.parametrize("kind", ["byte level", "gemma", "llama 2"])
def test_replies_are_those_of_decoding_and_searching_everything(kind, tmp_path):
    loaded, draw = load(kind, tmp_path), random.Random(0)
    outcomes = set()
    for _ in range(500):
        ids = loaded.encode("".join(draw.choices(PHRASES, k=draw.randint(1, 30))))
        stop = draw.sample(STOPS, draw.randrange(3))
        before, opening = loaded.encode(draw.choice(["", "the", "4 é"])), draw.choice(["", "", "<think>"])
        arguments = loaded.decode, loaded.hidden_ids("\n".join(stop)), stop, before

        reply = finished(ids, *arguments, opening=opening, plain_text=loaded.plain_text)

        assert reply == plainly(ids, *arguments, opening), (loaded.decode(ids), stop)
        outcomes.add((reply.stopped, "</think>" in reply.text))
    assert len(outcomes) == 4


@pytest.mark.parametrize("kind", ["byte level", *DECODERS])
def test_looking_tokens_up_changes_no_reply_even_of_broken_bytes_and_unknown_ids(kind, tmp_path):
    loaded, draw = load(kind, tmp_path), random.Random(0)
    known = loaded.encode("".join(PHRASES))
    for _ in range(500):
        some = draw.sample([*known, *[99_999] * 9, *loaded.encode(" ") * 9], draw.randint(1, 8))
        ids, stop = draw.choices(some, k=draw.choice([5, 20, 80])), draw.sample(STOPS, draw.randrange(3))
        arguments = loaded.decode, loaded.hidden_ids(""), stop, draw.choices(some, k=draw.randrange(3))
        assert finished(ids, *arguments, plain_text=loaded.plain_text) == finished(ids, *arguments)


@pytest.mark.parametrize("kind", ["byte level", "gemma", "llama 2", "t5"])
def test_common_tokenizers_decode_no_plain_token_after_the_first(kind, tmp_path):
    loaded, decoded = load(kind, tmp_path), set()
    first, *rest = loaded.encode("4 the answer: the answer.")

    def decode(ids):
        decoded.update(ids)
        return loaded.decode(ids)

    reply = finished([first, *rest], decode, (), ["Question:"], plain_text=loaded.plain_text)
    assert (reply.text, decoded) == ("4 the answer: the answer.", {first})
