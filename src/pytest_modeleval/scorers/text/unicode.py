"""What scorers and the overlap search need to know of Unicode."""

import re
import unicodedata
from typing import Literal

IDEOGRAPHS = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
"""Chinese and Japanese, as ranges for a character class. Each character counts as a word."""

INVISIBLE = (
    "\u00ad\u034f\u061c\u115f\u1160\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800"
    "\ufe00-\ufe0f\ufeff\ufff9-\ufffb\U000e0000-\U000e0fff"
)
ACCENTS = "\u0300-\u036f"

# Normalising sorts each run of combining marks, in quadratic time. No real text has a run this long.
_LONG_RUN = re.compile(r"((?:[^\w\x00-\x7f]|[\uff9e\uff9f]){64})")


def normalized(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    return "".join(unicodedata.normalize(form, part) for part in _LONG_RUN.split(text))
