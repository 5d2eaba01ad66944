"""What the scorers and the overlap search need to know of Unicode.

The three constants are ranges of characters, for use between the brackets of a pattern.
"""

import re
import unicodedata
from typing import Literal

IDEOGRAPHS = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
"""Chinese and Japanese, kana included. They have no spaces, so each character counts as a word."""

INVISIBLE = (
    "\u00ad\u034f\u061c\u115f\u1160\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800"
    "\ufe00-\ufe0f\ufeff\ufff9-\ufffb\U000e0000-\U000e0fff"
)
"""Characters that show nothing: soft hyphens, zero-width spaces, marks of direction, variation selectors."""

ACCENTS = "\u0300-\u036f"
"""Combining accents, which NFKD separates from their letters."""

# 64 characters in a row that may all be combining marks. No real text has so many on one letter.
_LONG_RUN_OF_MARKS = re.compile(r"((?:[^\w\x00-\x7f]|[\uff9e\uff9f]){64})")


def normalized(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    """As `unicodedata.normalize`, which takes quadratic time to sort a long run of combining marks."""
    return "".join(unicodedata.normalize(form, part) for part in _LONG_RUN_OF_MARKS.split(text))
