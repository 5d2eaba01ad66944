"""Unicode normalisation in linear time."""

import re
import unicodedata
from typing import Literal

# Normalising sorts each run of combining marks, in quadratic time. No real text has a run this long.
_LONG_RUN = re.compile(r"((?:[^\w\x00-\x7f]|[\uff9e\uff9f]){64})")


def normalized(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    return "".join(unicodedata.normalize(form, part) for part in _LONG_RUN.split(text))
