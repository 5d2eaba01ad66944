"""Look for a suite's items in training data."""

import argparse
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from pytest_modeleval.errors import Misuse, ModelError, RunStopped
from pytest_modeleval.files import read_bytes, shown, write_text
from pytest_modeleval.models.backend import ModelOptions, open_model
from pytest_modeleval.models.engine.hub_code import hide_hub_kernels
from pytest_modeleval.overlap import report, signs
from pytest_modeleval.overlap.search import find_overlap
from pytest_modeleval.records import Item
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.suites.load import Suite, load_suite

DEFAULT_EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", type=Path, metavar="SUITE", help="a suite file")
    parser.add_argument(
        "train", type=Path, nargs="+", metavar="TRAIN", help="JSONL or text, plain or gzipped"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("overlap_report.md"), help="the report (default: %(default)s)"
    )
    parser.add_argument(
        "--embeddings",
        nargs="?",
        const=DEFAULT_EMBEDDINGS,
        metavar="MODEL",
        help="also list paraphrases, as signs only (default: %(const)s)",
    )
    parser.add_argument(
        "--likelihood",
        metavar="MODEL",
        help="also list items that MODEL finds unusually likely, as signs only",
    )


def run(args: argparse.Namespace) -> Outcome:
    """Exits 1 if any item has a match. Signs do not change the status."""
    if args.embeddings or args.likelihood:
        # Before the suite, whose code may import the libraries that would fetch them.
        hide_hub_kernels()
    suite = load_suite(args.suite)
    _check_out(args.out, args.train)
    findings = _search(suite, args.train, args.embeddings, args.likelihood)

    out = shown(args.out)
    try:
        write_text(args.out, report.markdown(findings, suite))
    except OSError as error:
        raise Misuse(f"{out}: cannot be written: {error.strerror}. Give another --out.") from None

    lines = [*report.summary(findings), f"report: {out}"]
    text = "\n".join(plain(line) for line in lines)
    status = 1 if findings.matches else 0
    return Outcome(text, {**asdict(findings), "report": out}, status)


def _search(
    suite: Suite, train: list[Path], embedding_model: str | None, likelihood_model: str | None
) -> report.Findings:
    # The models come first, so that a wrong name is refused before the long scan.
    embed = _embedder(embedding_model) if embedding_model else None
    familiar = _familiar(suite.items, likelihood_model) if likelihood_model else None

    matches = find_overlap(suite.items, train)
    paraphrases = None
    if embed:
        matched_ids = {match.id for match in matches}
        all_paraphrases = signs.find_paraphrases(suite.items, train, embed)
        paraphrases = [paraphrase for paraphrase in all_paraphrases if paraphrase.id not in matched_ids]

    files = [shown(path) for path in train]
    return report.Findings(suite.name, len(suite.items), files, matches, paraphrases, familiar)


def _check_out(out: Path, train: list[Path]) -> None:
    """Refuse, before the scan, a report that has nowhere to go or would overwrite something else."""
    if out.suffix != ".md" or out.is_dir() or not out.parent.is_dir():
        raise Misuse(f"--out: {shown(out)} is not a .md file in a folder that exists. Name one.")
    if out.resolve() in {path.resolve() for path in train}:
        raise Misuse(f"--out: {shown(out)} is one of the training files. Name another file.")
    if out.exists() and not read_bytes(out).startswith(report.TITLE.encode()):
        raise Misuse(
            f"--out: {shown(out)} is not an overlap report, and is left as it is. Name another file."
        )


def _embedder(name: str) -> signs.Embed:
    # This imports torch, which the plain search does not need.
    from pytest_modeleval.models.engine.embeddings import Embedder

    return Embedder(name)


def _familiar(items: list[Item], name: str) -> list[signs.Familiar]:
    with closing(open_model(ModelOptions(name), memo=lambda key, compute: compute())) as model:
        try:
            return signs.find_familiar(items, model)
        except (ModelError, RunStopped) as error:
            raise Misuse(f"--likelihood {name}: {error}") from None
