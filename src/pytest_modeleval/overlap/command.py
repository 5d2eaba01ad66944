"""Look for a suite's items in training data."""

import argparse
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from pytest_modeleval.errors import Misuse, ModelError, RunStopped, some
from pytest_modeleval.files import read_bytes, shown, write_text
from pytest_modeleval.models.backend import ModelOptions, open_model
from pytest_modeleval.overlap import signs
from pytest_modeleval.overlap.passages import item_texts
from pytest_modeleval.overlap.search import KINDS, Match, find_overlap
from pytest_modeleval.records import Item
from pytest_modeleval.reports.escape import block, inline, plain
from pytest_modeleval.reports.outcome import Outcome
from pytest_modeleval.suites.load import Suite, load_suite

TITLE = "# Overlap of"
EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class OverlapReport:
    suite: str
    items: int
    train: list[str]
    matches: list[Match]
    paraphrases: list[signs.Paraphrase] | None
    """None where the check was not asked for, as with `familiar`."""
    familiar: list[signs.Familiar] | None


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("suite", type=Path, metavar="SUITE", help="a suite file")
    add("train", type=Path, nargs="+", metavar="TRAIN", help="JSONL or text, plain or gzipped")
    add("--out", type=Path, default=Path("overlap_report.md"), help="the report (default: %(default)s)")
    add(
        "--embeddings",
        nargs="?",
        const=EMBEDDINGS,
        metavar="MODEL",
        help="also list paraphrases, as signs only (default: %(const)s)",
    )
    add(
        "--likelihood",
        metavar="MODEL",
        help="also list items that MODEL finds unusually likely, as signs only",
    )


def run(args: argparse.Namespace) -> Outcome:
    suite, train = load_suite(args.suite), args.train
    _check_out(args.out, train)
    # A wrong model name is found before the long scan.
    embed = _embedder(args.embeddings) if args.embeddings else None
    familiar = _familiar(suite.items, args.likelihood) if args.likelihood else None
    matches = find_overlap(suite.items, train)
    matched = {match.id for match in matches}
    paraphrases = None
    if embed:
        paraphrases = [
            one for one in signs.find_paraphrases(suite.items, train, embed) if one.id not in matched
        ]
    found = OverlapReport(suite.name, len(suite.items), [*map(shown, train)], matches, paraphrases, familiar)
    try:
        write_text(args.out, "\n\n".join(_report(found, suite)) + "\n")
    except OSError as error:
        raise Misuse(f"{shown(args.out)}: cannot be written: {error.strerror}. Give another --out.") from None
    text = "\n".join(map(plain, [*_summary(found), f"report: {shown(args.out)}"]))
    return Outcome(text, {**asdict(found), "report": shown(args.out)}, 1 if matches else 0)


def _check_out(out: Path, train: list[Path]) -> None:
    if out.suffix != ".md" or out.is_dir() or not out.parent.is_dir():
        raise Misuse(f"--out: {shown(out)} is not a .md file in a folder that exists. Name one.")
    if out.resolve() in {path.resolve() for path in train}:
        raise Misuse(f"--out: {shown(out)} is one of the training files. Name another file.")
    if out.exists() and not read_bytes(out).startswith(TITLE.encode()):
        raise Misuse(
            f"--out: {shown(out)} is not an overlap report, and is left as it is. Name another file."
        )


def _embedder(name: str) -> signs.Embed:
    from pytest_modeleval.models.engine.embeddings import Embedder

    return Embedder(name)


def _familiar(items: list[Item], name: str) -> list[signs.Familiar]:
    with closing(open_model(ModelOptions(name), memo=lambda key, compute: compute())) as model:
        try:
            return signs.find_familiar(items, model)
        except (ModelError, RunStopped) as error:
            raise Misuse(f"--likelihood {name}: {error}") from None


def _summary(found: OverlapReport) -> Iterator[str]:
    kinds = Counter(match.kind for match in found.matches)
    detail = ", ".join(f"{kinds[kind]} {kind}" for kind in KINDS if kinds[kind])
    listing = f" ({detail}): {some(match.id for match in found.matches)}" if found.matches else ""
    yield f"{found.suite}: {len(found.matches)} of {found.items} items overlap the training data{listing}."
    if found.paraphrases is not None:
        yield f"Sign only: other items close in meaning to training text: {len(found.paraphrases)}."
    if found.familiar is not None:
        yield f"Sign only: items that the model finds unusually likely: {len(found.familiar)}."


def _report(found: OverlapReport, suite: Suite) -> Iterator[str]:
    items = {item.id: item for item in suite.items}
    yield f"{TITLE} {inline(found.suite)} with training data"
    yield from (inline(line, starts_line=True) for line in _summary(found))
    yield f"Searched: {inline(some(found.train, 20))}. This report quotes items: do not train on it."
    for kind in KINDS:
        if matches := [match for match in found.matches if match.kind == kind]:
            yield f"## Matches: {kind}"
        for match in matches:
            yield from _pair(items[match.id], match, f"{match.share:.0%} of its 13-grams are in training")
            if reason := suite.spec.accepted_overlap.get(match.id):
                yield f"The suite accepts this overlap: {inline(reason)}"
    if found.paraphrases:
        yield "## Signs only: close in meaning"
        for sign in found.paraphrases:
            yield from _pair(items[sign.id], sign, f"cosine {sign.similarity:.2f}")
    if found.familiar:
        yield "## Signs only: unusually likely under the model"
        for one in found.familiar:
            yield f"### Item {inline(one.id)}: {one.deviations:.1f} deviations from the median"
            yield block("\n".join(item_texts(items[one.id])))


def _pair(item: Item, found: Match | signs.Paraphrase, measure: str) -> Iterator[str]:
    yield f"### Item {inline(item.id)}: {measure}"
    yield block("\n".join(item_texts(item)))
    yield f"In {inline(found.file)}, line {found.line}:"
    yield block(found.text)
