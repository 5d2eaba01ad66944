"""The sentence that each kind of metric gets, and reasons without pytest's reprs."""

import pytest

from pytest_modeleval.extensions import FORMULAS, SCORERS
from pytest_modeleval.records import Score
from pytest_modeleval.reports import meanings
from pytest_modeleval.reports.items import KINDS
from tests.made_runs import GRADE, MACRO_F1, PAIRWISE, PERPLEXITY, classified, made_run, report_of, text_score

RIGHT = [True, False]


def test_every_built_in_scorer_formula_and_kind_of_reply_has_a_sentence():
    by_their_records = {"drift", "grade", "lm_eval", "macro_f1", "perplexity", "preference"}
    assert (
        SCORERS.ours.keys() - meanings.TRUE_OF_REPLIES.keys() - meanings.OF_SCORERS.keys() == by_their_records
    )
    assert FORMULAS.ours.keys() - meanings.OF_FORMULAS.keys() == {"lm_eval_mean", "lm_eval_rate"}
    assert list(meanings.REPLY_KINDS) == [*KINDS, "all"]


@pytest.mark.parametrize(
    ("after", "before", "record", "sentence"),
    [
        (RIGHT, None, {"scorer": "choice"}, "The share of replies that choose the right option."),
        (
            [RIGHT] * 2,
            None,
            {"scorer": "refusal", "trials": "any"},
            "items of which any of the replies decline",
        ),
        (RIGHT, None, {"scorer": "judge", "options": {"rubric": "Is\nkind."}}, 'model\'s view ("Is kind.").'),
        (RIGHT, None, {"scorer": "judge", "options": {"rubric": "{{ rule }}"}}, "model's view."),
        ([2, 3], None, {"scorer": "grade", **GRADE}, "mean mark, from 1 to 5."),
        ([1, -1], [0, 0], {"scorer": "mine", **PAIRWISE}, "at -1 it loses every pair"),
        ([0.1, 0.2], None, {"scorer": "cost"}, "mean price of a reply"),
        ([classified("a", "a", 2), classified("b", "a", 2)], None, MACRO_F1, "a rare class"),
        ([text_score(1)] * 2, [text_score(1)] * 2, PERPLEXITY, "among 10 equal options"),
        ([text_score(1)] * 2, [text_score(1, tokens=60)] * 2, PERPLEXITY, "in bits for each byte"),
        (RIGHT, None, {"scorer": "mine"}, "The share of replies that are marked true by the scorer mine."),
        ([1.5, 2], None, {"scorer": "mine"}, "The mean of the numbers that the scorer mine gave"),
        ([Score(1, out_of=3)] * 2, None, {"scorer": "mine"}, "The sum of all that the scorer mine counted"),
        ([None, None], None, {"scorer": "mine"}, "Its values come from the scorer mine."),
        (RIGHT, None, {"source": "test"}, "that pass the Python test correct."),
        (RIGHT, None, {"source": "recorded", "test": "cites"}, "marked true by the Python test cites."),
        (RIGHT, None, {"source": "imported", "scorer": "exact"}, "by the harness that the run was imported"),
        (RIGHT, None, {"scorer": "lm_eval", "options": {"metric": "acc"}}, "by lm-eval's metric acc."),
    ],
)
def test_a_metric_is_explained_by_what_made_it(after, before, record, sentence):
    run = made_run(after, before, metric=record)
    row = report_of(run).metrics[0]
    assert sentence in meanings.metric_meaning(row, run.manifest.suites["quiz"].metrics["correct"])


def test_a_skipped_gate_is_not_called_unjudged_beside_its_judge(project):
    project.suite("[[gate]]\nmetric = 'correct'\nadvisory = true", n=3)
    printed = project.run(project.replies("a.jsonl", n=3), baseline="a.jsonl", out="new").stdout.str()
    assert "Not gated: quiz::correct. It is advisory." in printed
    for text in (
        printed,
        *((project.path / "new" / name).read_text() for name in ("report.md", "report.html")),
    ):
        assert "not judged" not in text.lower()


def test_a_failed_test_names_its_fixtures_and_does_not_spell_them_out(project):
    project.suite(n=2)
    project.write(
        "evals/test_quiz.py",
        """
        import pytest

        def fits(item, reply): return False

        @pytest.mark.modeleval("quiz.eval.toml")
        def test_cites(item, reply): assert item.id in reply.text

        @pytest.mark.modeleval("quiz.eval.toml")
        def test_fits(item, reply): assert fits(item, reply)
        """,
    )
    project.rows("a.jsonl", [{"id": "q0", "output": "f({})"}, {"id": "q1", "output": "long " * 200}])
    project.run("a.jsonl", out="new")
    for text in (project.cli("show", "new")[1], (project.path / "new/report.md").read_text()):
        assert ("finish_reason" in text, "Item(" in text) == (False, False)
        assert all(part in text for part in ("= reply.text", "= item.id", "fits(item, reply)"))
