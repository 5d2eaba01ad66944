"""Reads the settings at the start of a GGUF file, and finds the other parts of a split one.

The file starts with `GGUF`, a version, the number of tensors and the number of settings. Each setting is a
name, a type and a value. Numbers are little-endian, and a text or an array starts with its length.
"""

import os
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import shown

FILE_TYPES = {
    0: "F32",
    1: "F16",
    2: "Q4_0",
    3: "Q4_1",
    7: "Q8_0",
    8: "Q5_0",
    9: "Q5_1",
    10: "Q2_K",
    11: "Q3_K_S",
    12: "Q3_K_M",
    13: "Q3_K_L",
    14: "Q4_K_S",
    15: "Q4_K_M",
    16: "Q5_K_S",
    17: "Q5_K_M",
    18: "Q6_K",
    19: "IQ2_XXS",
    20: "IQ2_XS",
    21: "Q2_K_S",
    22: "IQ3_XS",
    23: "IQ3_XXS",
    24: "IQ1_S",
    25: "IQ4_NL",
    26: "IQ3_S",
    27: "IQ3_M",
    28: "IQ2_S",
    29: "IQ2_M",
    30: "IQ4_XS",
    31: "IQ1_M",
    32: "BF16",
    36: "TQ1_0",
    37: "TQ2_0",
    38: "MXFP4_MOE",
    39: "NVFP4",
    40: "Q1_0",
}
"""llama.cpp's names for the values of `general.file_type`."""

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
"""By a value's type, its format for `struct`."""
_TEXT, _ARRAY = 8, 9
_LONGEST_TEXT = 2**26
_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")


def parts_of(path: Path) -> list[Path]:
    """Every file of the model that `path` is one of. llama.cpp finds them by their names too."""
    match = _PART.fullmatch(path.name)
    if not match or not int(match["count"]):
        return [path]
    numbers = range(1, int(match["count"]) + 1)
    return [path.with_name(f"{match['stem']}-{number:05}-of-{match['count']}.gguf") for number in numbers]


def read_header(path: Path) -> dict[str, Any]:
    """The settings by name. Arrays, such as the vocabulary, are skipped."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ValueError
            _version, _tensors, count = _unpack(file, "IQQ")
            settings = {}
            for _ in range(count):
                name = _read_value(file, _TEXT)
                settings[name] = _read_value(file, *_unpack(file, "I"))
            return settings
    except OSError as error:
        raise Misuse(f"{shown(path)}: cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, KeyError, OverflowError, RecursionError, struct.error):
        raise Misuse(
            f"{shown(path)} is cut short or is not a GGUF file. Copy it again (from git: `git lfs pull`)."
        ) from None


def _read_value(file: BinaryIO, kind: int) -> Any:
    if kind == _TEXT:
        [length] = _unpack(file, "Q")
        if length > _LONGEST_TEXT:
            raise ValueError
        return file.read(length).decode(errors="replace")
    if kind != _ARRAY:
        return _unpack(file, _NUMBERS[kind])[0]

    kind_inside, length = _unpack(file, "IQ")
    if kind_inside in _NUMBERS:
        file.seek(length * struct.calcsize(_NUMBERS[kind_inside]), os.SEEK_CUR)
    else:
        for _ in range(length):
            _read_value(file, kind_inside)
    return None


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))
