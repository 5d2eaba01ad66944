import gzip
import json
import random
import textwrap
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_modeleval.errors import Misuse
from pytest_modeleval.overlap import training
from pytest_modeleval.overlap.search import find_overlap
from pytest_modeleval.records import Item

FERRY = (
    "A ferry leaves the northern pier every 40 minutes and carries 120 people. "
    "How many passengers can cross before Zoë's café closes at 5:30?"
)
KILN = "The potter fires 18 bowls on Monday, but 3.5 percent crack while cooling. What is left for her stall?"
SHORT = "Which river runs through Lisbon?"
CHINESE = "小明有十二个苹果，他把其中三个送给了邻居家的妹妹，又从市场买回五个梨。请问他现在共有多少水果？"
RULES = "You are sitting an exam. Think with care, show all of your working, and end with one final line."


def suite(*prompts):
    return [Item("quiz", str(at), prompt) for at, prompt in enumerate(prompts, 1)]


def chat(text, **options):
    turns = [{"role": "user", "content": text}, {"role": "assistant", "content": "No idea."}]
    return json.dumps({"messages": turns}, **options) + "\n"


@pytest.fixture
def search(tmp_path):
    def search(items, content, name="train.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return find_overlap(items, [tmp_path / name])

    return search


@pytest.fixture
def kinds(search):
    return lambda items, *texts: {match.id: match.kind for match in search(items, "".join(map(chat, texts)))}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", chat("One\ntwo") + "\n" + chat(FERRY)),
        ("a.jsonl", (chat("One\u2028", ensure_ascii=False) + "\r\n" + chat(FERRY)).encode("utf-8-sig")),
        ("a.jsonl", (chat("One") * 2 + chat(FERRY, ensure_ascii=False)).encode("utf-16")),
        ("a.jsonl", '{"broken": "\\x \\u12\n' + chat("\ud83d \\") + json.dumps({"text": FERRY})),
        ("a.json", json.dumps([{"conversations": [{"from": "human", "value": FERRY}]}]).replace("{", "\n{")),
        ("a.jsonl.gz", gzip.compress((chat("One") * 2 + chat(FERRY)).encode())),
        ("no-suffix", gzip.compress((chat("One") * 2 + chat(FERRY)).encode())),
        ("a.txt", f"One\r\rAsk: {FERRY} Then rest."),
        ("a.csv", f"id,question\n1,One\n2,{FERRY},7\n"),
    ],
    ids=range(9),
)
def test_a_copy_is_found_with_its_line_in_any_file(search, name, content):
    [match] = search(suite(KILN, FERRY), content, name)
    assert (match.id, match.kind, match.line, match.share) == ("2", "exact", 3, 1.0)
    assert FERRY in match.text
    assert match.file.endswith(name)


@pytest.mark.parametrize(
    "copy",
    [
        FERRY.upper(),
        textwrap.fill(FERRY, 30),
        FERRY.replace(" ", " \u00a0\t").replace("'", "’").replace("fer", "fe\u200br"),
        FERRY.replace("ë", "e\u0308").replace("120", "１２０"),
        f"<|user|>**{FERRY}**<|end|>",
    ],
)
def test_case_spacing_and_unicode_form_do_not_hide_a_copy(kinds, copy):
    assert kinds(suite(FERRY, KILN), copy) == {"1": "exact"}


def test_thirteen_words_match_and_twelve_do_not(search):
    words = FERRY.split()
    assert search(suite(FERRY, KILN), chat(" ".join(words[:12]))) == []
    [match] = search(suite(FERRY, KILN), chat(" ".join(words[-13:])) + chat(" ".join(words[:14])) * 2)
    assert (match.kind, match.line, match.share) == ("13-gram", 2, 3 / (len(words) - 12))


def test_a_short_item_is_matched_whole(kinds):
    items = suite(SHORT, "What is 3 + 4?", "Is 3.5 whole?")
    assert kinds(items, "Quiz: which river runs through Lisbon? The Tagus.") == {"1": "exact"}
    others = "Which river runs through Rome?", "What is 3 - 4?", "What is 3 + 45?", "Is 35 whole?"
    assert kinds(items, *others) == {}


def test_a_near_copy_needs_no_thirteen_words_in_common(search, kinds):
    edited = FERRY.replace("40", "45").replace("cross", "travel")
    [match] = search(suite(FERRY, KILN), f"Boats are slow.\n{edited} The answer is long.", "a.txt")
    assert (match.kind, match.line, match.share) == ("near copy", 2, 0.0)
    assert kinds(suite(FERRY, KILN), edited.replace("ferry", "boat")) == {}


def test_chinese_is_compared_by_characters(search, kinds):
    items = suite(CHINESE, "长江流经哪些省份？")
    [match] = search(items, chat(CHINESE))
    assert (match.kind, match.text) == ("exact", CHINESE)
    assert kinds(items, CHINESE.replace("三", "四").replace("市场", "商场").replace("在", "今")) == {
        "1": "near copy"
    }
    assert kinds(items, "昨天" + CHINESE[3:20], "请问长江流经哪些省份呢") == {"1": "13-gram", "2": "exact"}
    assert kinds(items, "小红有二十本书，她借给同学八本。请问她现在还有多少？", "黄河流经哪些省份？") == {}


def test_a_shared_instruction_is_no_match_and_hides_none(kinds):
    items = suite(*(f"{RULES}\nQuestion: {question}\nAnswer:" for question in (FERRY, KILN, SHORT)))
    assert kinds(items, RULES, f"{RULES}\nQuestion: A ferry sinks. Which one?\nAnswer:") == {}
    edited = KILN.replace("Monday", "Friday")
    expected = {"1": "exact", "2": "near copy", "3": "exact"}
    assert kinds(items, FERRY, edited, SHORT) == expected
    assert kinds(items, *(f"{RULES}\nQuestion: {text}" for text in (FERRY, edited, SHORT))) == expected


def test_a_template_with_gaps_matches_only_with_the_same_filling(kinds):
    form = "A tank holds {} litres when it is full, and it loses {} litres by a leak each day. How long?"
    items = suite(form.format(90, 3), form.format(64, 8), form.format(75, 5))
    assert kinds(items, form.format(90, 8), form.format(12, 4), "90", "90 3") == {}
    assert kinds(items, form.format(64, 8), form.format(75, 5).replace("leak", "hole")) == {
        "2": "exact",
        "3": "near copy",
    }


def test_one_word_of_its_own_is_matched_with_its_template(kinds):
    items = suite("Translate into French: cat", "Translate into French: dog")
    assert kinds(items, "cat", "The cat sat.", "Translate into French: dog") == {"2": "exact"}


def test_a_suite_of_one_prompt_has_no_template(kinds):
    assert kinds(suite(FERRY, FERRY), FERRY) == {"1": "exact", "2": "exact"}


def test_every_turn_counts_except_small_talk(kinds):
    items = [
        Item("quiz", "1", KILN, turns=[KILN, "Are you sure?", FERRY]),
        Item("quiz", "2", [{"role": "system", "content": "Be brief."}, {"role": "user", "content": SHORT}]),
    ]
    assert kinds(items, "Are you sure?", "Be brief.") == {}
    assert kinds(items, KILN, SHORT) == {"1": "exact", "2": "exact"}


def test_options_do_not_hide_a_question_and_a_stock_stem_is_none(kinds):
    rows = [
        (SHORT, "Tagus", "Douro"),
        ("Which is true?", "Ice burns", "Fish swim"),
        ("Which is true?", "x", "y"),
    ]
    items = [Item("quiz", a, f"{stem}\nA. {a}\nB. {b}", choices=[a, b]) for stem, a, b in rows]
    assert kinds(items, SHORT, "Which is true?") == {"Tagus": "exact"}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=12)
@given(st.integers(7, 90), st.text(max_size=20))
def test_where_the_file_is_cut_into_pieces_changes_nothing(search, monkeypatch, size, noise):
    items = suite(FERRY, KILN, CHINESE + "😀\\n", "What is 3 + 4")
    texts = noise, "What is 3 + 4.5", FERRY, KILN.replace("18", "19"), items[2].prompt
    monkeypatch.setattr(training, "PIECE_CHARACTERS", size)
    found = [(match.id, match.kind, match.line) for match in search(items, "".join(map(chat, texts)))]
    assert found == [("1", "exact", 3), ("2", "near copy", 4), ("3", "exact", 5)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.integers(0, 10**6))
def test_near_copies_are_those_that_comparing_every_pair_finds(kinds, seed):
    source = random.Random(seed)
    vocabulary = [f"w{at}" for at in range(400)]
    prompts = [source.sample(vocabulary, source.randint(6, 60)) for _ in range(8)]
    rows = [source.sample(words, len(words) - source.randint(0, len(words) // 4)) for words in prompts]
    rows = [row + source.sample(vocabulary, source.randint(0, 3)) for row in rows]
    near = {
        str(at)
        for at, words in enumerate(prompts, 1)
        if any(len({*words} & {*row}) >= 0.8 * len({*words, *row}) - 1e-9 for row in rows)
    }
    assert set(kinds(suite(*map(" ".join, prompts)), *map(" ".join, rows))) == near


@pytest.mark.parametrize("filler", ["some words. ", "x", "\\\\", " "])
def test_memory_does_not_grow_with_one_huge_line(tmp_path, filler):
    peaks = []
    for megabytes in (1, 8):
        path = tmp_path / f"{megabytes}.jsonl"
        path.write_text(f'{{"text": "{filler * (megabytes * 10**6 // len(filler))} {SHORT}"}}')
        tracemalloc.start()
        matches = find_overlap(suite(FERRY, SHORT), [path])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert [(match.id, match.line) for match in matches] == [("2", 1)]
    assert peaks[1] < peaks[0] + 6e6


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b" \n", "holds no text"),
        ("a.jsonl", b'{"input_ids": [1, 2, 3]}\n', "not as token ids"),
        ("a.jsonl", b'{"input_ids": [1, 2, 3], "source": "web crawl"}\n', "not as token ids"),
        ("a.jsonl", b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
        ("a.txt", b"fine\ncaf\xe9", "line 2: holds bytes that are not UTF-8"),
        ("a.jsonl.gz", gzip.compress(chat(KILN).encode())[:-12], "cut short"),
    ],
)
def test_a_file_that_cannot_be_searched_is_not_called_clean(search, name, content, message):
    with pytest.raises(Misuse, match=message):
        search(suite(FERRY), content, name)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(Misuse, match="not a file"):
        find_overlap(suite(FERRY), [tmp_path / "gone.jsonl"])


def lightly_edited(question):
    """Every twelfth word is changed, so that hardly a 13-gram is left whole."""
    words = question.split()
    for at in range(11, len(words) - 1, 12)[: len({word.lower().strip(".,?") for word in words}) // 10]:
        words[at] = "indeed"
    return " ".join(words)


@pytest.mark.parametrize("change", [str, str.swapcase, lightly_edited])
def test_every_gsm8k_test_item_planted_in_its_training_set_is_found(search, public_data, change):
    tests = [json.loads(line) for line in (public_data / "gsm8k/test.jsonl").read_bytes().splitlines()]
    items = [Item("gsm8k", row["id"], f"{RULES}\nQuestion: {row['question']}\nAnswer:") for row in tests]
    lines = [(None, line) for line in (public_data / "gsm8k/train-1000.jsonl").read_bytes().splitlines()]
    for row in tests:
        lines.append((row["id"], json.dumps({"question": change(row["question"]), "answer": "7"}).encode()))
    random.Random(0).shuffle(lines)
    matches = search(items, b"\n".join(line for _, line in lines))
    planted = {id_: at for at, (id_, _) in enumerate(lines, 1) if id_}
    if change is lightly_edited:
        # These two test items are near copies of each other, and the first near copy is the one shown.
        planted["419"] = min(planted["419"], planted["559"])
    assert {match.id: match.line for match in matches} == planted
    assert {match.kind for match in matches} == {"near copy" if change is lightly_edited else "exact"}


def test_only_two_gsm8k_test_items_share_text_with_its_training_set(public_data):
    tests = [json.loads(line) for line in (public_data / "gsm8k/test.jsonl").read_bytes().splitlines()]
    items = [Item("gsm8k", row["id"], row["question"]) for row in tests]
    matches = find_overlap(items, [public_data / "gsm8k/train-1000.jsonl"])
    assert [(match.id, match.kind, match.line) for match in matches] == [
        ("582", "13-gram", 407),
        ("633", "13-gram", 21),
    ]


@pytest.mark.parametrize("prompt", [SHORT, FERRY, CHINESE])
def test_messages_that_are_stored_as_a_string_are_searched(search, prompt):
    inner = chat(f"Answer briefly.\n{prompt}").strip()
    cell = inner.replace('"', '""')
    for name, content in (("a.jsonl", json.dumps({"messages": inner})), ("a.csv", f'messages\n"{cell}"')):
        assert [match.kind for match in search(suite(prompt), content, name)] == ["exact"]


@pytest.mark.parametrize("prompt", [SHORT, CHINESE])
def test_text_beside_token_ids_is_searched(search, prompt):
    assert search(suite(prompt), json.dumps({"input_ids": [1, 2], "text": prompt}))


def test_a_count_of_tokens_is_not_taken_for_token_ids(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"prompt": "17 * 23 = ?", "tokens": 512}\n')
    assert [match.id for match in find_overlap([Item("quiz", "1", "17 * 23 = ?")], [path])] == ["1"]
