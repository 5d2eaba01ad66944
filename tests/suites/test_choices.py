import pytest

from pytest_modeleval.errors import Misuse

COLOURS = ["red", "blue", "green", "grey"]


def quiz(*keys, choices=COLOURS):
    return [{"prompt": f"Pick {at}.", "choices": choices, "answer": key} for at, key in enumerate(keys)]


def answers(suite):
    return [item.answer for item in suite.items]


@pytest.mark.parametrize("key", ["B", "(b)", "blue", 1, "1", "B. blue", ["B"]])
def test_the_answer_to_choices_becomes_a_letter(load, key):
    [item] = load(quiz(key, choices=COLOURS[:2])).items
    assert (item.prompt, item.answer) == ("Pick 0.\nA. red\nB. blue", "B")


def test_the_whole_suite_decides_between_an_index_and_a_text(load):
    unclear = quiz(2, choices=["1", "2", "3"])
    assert answers(load(unclear + quiz(0)))[0] == "C"
    assert answers(load(unclear + quiz(9, choices=["8", "9"])))[0] == "B"
    assert answers(load(unclear, "count_from = 0")) == ["C"]
    with pytest.raises(Misuse, match=r"could be the text \(B\) or an index from 0 \(C\)"):
        load(unclear)


@pytest.mark.parametrize(
    ("keys", "suite", "letters"),
    [
        ([1, 2, 4], "", "ABD"),
        (["B", "2", "D", "4"], "", "BBDD"),
        (["B", "2", "D", "0"], "", "BCDA"),
        (["B", "2", "D", "1"], "count_from = 1", "BBDA"),
        (["B", "2", "D", "1"], "count_from = 0", "BCDB"),
    ],
)
def test_keys_count_from_the_number_that_they_show(load, keys, suite, letters):
    assert answers(load(quiz(*keys), suite)) == list(letters)


@pytest.mark.parametrize("keys", [["B", "2", "D", "1"], [1, 2, 3] * 6, [0, 4]])
def test_keys_that_could_count_from_either_are_refused(load, keys):
    with pytest.raises(Misuse, match="count_from"):
        load(quiz(*keys))


def test_examples_count_as_the_items_do(load, tmp_path):
    (tmp_path / "shots.csv").write_text('prompt\tchoices\tanswer\nShot.\t["x", "y", "z"]\t1')
    assert load(quiz(1, 4), 'fewshot = { data = "shots.csv", count = 1 }').examples[0].answer == "A"


@pytest.mark.parametrize(
    ("choices", "key"),
    [
        (["(A) red", "(B) blue"], "(B) blue"),
        (["A. red", "B. blue"], "blue"),
        (["a)red", "b)blue"], "B"),
        (["1. red", "2. blue"], "2"),
        ({"A": "red", "B": "blue", "C": None}, "B"),
        ({"text": ["red", "blue"], "label": ["1", "2"]}, "2"),
    ],
)
def test_options_that_have_labels_are_lettered_once(load, choices, key):
    [item] = load(quiz(key, choices=choices)).items
    assert (item.prompt, item.choices, item.answer) == ("Pick 0.\nA. red\nB. blue", ["red", "blue"], "B")


@pytest.mark.parametrize("choices", [["1.5", "2.5"], ["B. subtilis", "E. coli"], ["A cat", "B vitamins"]])
def test_options_that_only_look_labelled_are_kept(load, choices):
    assert load(quiz("A", choices=choices)).items[0].choices == choices


def test_options_that_a_template_lists_are_kept(load):
    suite = load(quiz("A", choices=["(A) x", "(B) y"]), "prompt = \"{{ choices | join(' ') }}\"")
    assert suite.items[0].choices == ["(A) x", "(B) y"]


@pytest.mark.parametrize("key", ["A, C", "AC", "A and C", "0;2", "[0, 2]"])
def test_a_text_may_name_several_options(load, key):
    assert answers(load(quiz(key), 'scorer = "all_choices"')) == ["A, C"]


def test_a_list_of_options_needs_a_scorer_to_say_what_it_means(load):
    with pytest.raises(Misuse, match="all_choices"):
        load(quiz(["A", "C"]))
    assert answers(load(quiz(["A", "green"]), 'scorer = "choice"')) == [["A", "C"]]
    assert answers(load(quiz("x", choices=["x", "y", "x"]))) == [["A", "C"]]


@pytest.mark.parametrize(("scorer", "reply"), [("all_choices", "A, C"), ("choice", "A")])
def test_an_example_gives_as_many_letters_as_are_wanted(load, tmp_path, scorer, reply):
    table = 'prompt\tchoices\tanswer\nShot.\t["x", "y", "z"]\t["A", "C"]'
    (tmp_path / "shots.csv").write_text(table)
    keys = f'scorer = "{scorer}"\nfewshot = {{ data = "shots.csv", count = 1 }}'
    assert load(quiz("B"), keys).examples[0].answer == reply
