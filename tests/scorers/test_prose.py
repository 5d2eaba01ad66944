import pytest

from pytest_modeleval.errors import Misuse
from pytest_modeleval.scorers.declare import traits_of
from pytest_modeleval.scorers.prose import slop


def marked(text, phrases=None):
    return slop(text, phrases=phrases).extracted.split(", ")


def test_slop_is_phrases_per_thousand_words():
    score = slop("<think>delve</think>Great question! We delve into 3 files - that's all, folks.")
    assert (score.value, score.out_of, score.extracted) == (2, 0.01, "Great question, delve")
    assert slop("Two files.").value == 0


def test_phrases_are_whole_words_however_they_are_set():
    text = "It’s **worth\nnoting** that _seamless_ is not seamlessness, nor a redelve. Deep\n\ndive."
    assert marked(text) == ["It’s **worth noting", "seamless"]
    assert marked("总而言之，很好", ["总而言之"]) == ["总而言之"]
    assert slop("很好 ok").out_of == 0.003


def test_code_is_left_out_and_doc_comments_are_not():
    text = '''Here:
```rust
/// A testament
/// to care.
/// ```
/// delve();
/// ```
fn delve() { let tapestry = "/** delve */"; } // seamless
/** Runs blazingly
 * fast. */
```

    def delve():
        """Works effortlessly."""
        text = """
        tapestry
        """
        return tapestry
'''
    assert marked(text) == ["A testament to", "blazingly fast", "effortlessly"]
    assert slop(text).out_of == 0.01


def test_a_reply_without_prose_does_not_apply():
    assert slop("```\ndelve()\n```").value is None


def test_a_list_or_a_file_replaces_the_phrases(tmp_path):
    file = tmp_path / "ours.txt"
    file.write_text("# Ours\r\n\r\n C++ (modern) \r\n", encoding="utf-8-sig")
    for phrases in ("ours.txt", ["c++ (modern)"]):
        assert slop("Delve into C++ (modern).", phrases=phrases, folder=tmp_path).extracted == "C++ (modern)"
    prepare = traits_of(slop).prepare
    before = prepare({"phrases": "ours.txt"}, tmp_path)
    file.write_text("synergy")
    assert prepare({"phrases": "ours.txt"}, tmp_path) != before
    file.write_text("# none")
    for name in ("ours.txt", "gone.txt"):
        with pytest.raises(Misuse, match=name):
            prepare({"phrases": name}, tmp_path)
    with pytest.raises(ValueError, match="empty"):
        slop("", phrases=[" "])
