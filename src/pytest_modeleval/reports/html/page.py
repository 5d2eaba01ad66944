"""Fills a page's template. Every value goes in as text, and the page may load nothing.

The styles and scripts are written into the page. Its content security policy names them by their hashes, so
a browser would refuse any other that found its way in.
"""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import read_bytes, shown
from pytest_modeleval.reports.escape import plain
from pytest_modeleval.reports.meanings import hint

FOLDER = Path(__file__).parent
SCRIPTS = (
    "texts.js",
    "folds.js",
    "item_data.js",
    "address.js",
    "cards.js",
    "causes.js",
    "notices.js",
    "items.js",
    "place.js",
    "navigation.js",
)
"""They are joined into one script, in this order, and so share one scope."""


def fill(template: Path, own_style: Path | None = None, **values: Any) -> str:
    """A relative `template` is in this folder. Any template may extend or import those in this folder.

    `own_style` is a file of rules that follow those which all pages share.
    """
    style = _joined_files("page.css", own_style) if own_style else _joined_files("page.css")
    script = _joined_files(*SCRIPTS)
    policy = (
        f"default-src 'none'; style-src '{_policy_hash(style)}'; script-src '{_policy_hash(script)}'; "
        "base-uri 'none'; form-action 'none'"
    )
    return _compiled(FOLDER / template).render(values, style=style, script=script, policy=Markup(policy))


def check_may_be_written(path: Path, kind: str) -> None:
    """Raises `Misuse` if something is there, unless it is a page with the title `modeleval KIND`."""
    title = f"<title>modeleval {kind}</title>".encode()
    if path.exists() and not (path.is_file() and title in read_bytes(path)):
        raise Misuse(f"{shown(path)}: is not a {kind}, and is left as it is. Name another file with --out.")


@cache
def _compiled(path: Path) -> Template:
    return _environment().from_string(path.read_text(encoding="utf-8"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(hint=hint)
    return environment


def _joined_files(*names: str | Path) -> Markup:
    return Markup("\n".join((FOLDER / name).read_text(encoding="utf-8") for name in names))


def _as_shown(value: object) -> object:
    """Jinja passes every `{{ value }}` through this, before it escapes the result as HTML."""
    if isinstance(value, float):
        # Figures arrive as text, so a float is a position in a plot.
        return f"{value:.2f}"
    if isinstance(value, str) and not isinstance(value, Markup):
        return plain(value)
    return value


def _policy_hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
