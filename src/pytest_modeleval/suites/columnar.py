"""Turns Parquet and Arrow data into lines of JSON.

A stored run keeps its items' rows as JSON. By passing through JSON here, a row has only values that can be
stored, and still equals itself when the run is read back.

pyarrow is optional and slow to import, so this module is imported only when it is needed.
"""

import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from pytest_modeleval.errors import Misuse
from pytest_modeleval.files import read_bytes, shown
from pytest_modeleval.records import column_name

_BATCH_ROWS = 1000
_ARROW_FILE_MAGIC = b"ARROW1"
"""Opens Arrow's file format. Its streaming format, which `datasets` saves, has the same suffix."""
_PANDAS_INDEX_PREFIX = "__index_level_"
_MEDIA_MAGIC = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"RIFF")
"""How PNG, JPEG, GIF, and WebP or WAV files begin."""
_MEDIA = '{"bytes": null, "path": null}'
"""Stands for such a file, in the form that `datasets` gives one. As null, it would go unnoticed."""

_encode = json.JSONEncoder(ensure_ascii=False).encode


def file_lines(path: Path) -> Iterator[str]:
    """A line of JSON for each row of a .parquet or .arrow file."""
    data = read_bytes(path)
    source = pa.BufferReader(data)
    try:
        if path.suffix.lower() == ".parquet":
            batches = parquet.ParquetFile(source).iter_batches(_BATCH_ROWS, use_threads=False)
        elif data.startswith(_ARROW_FILE_MAGIC):
            batches = pa.ipc.open_file(source).read_all().to_batches(_BATCH_ROWS)
        else:
            batches = pa.ipc.open_stream(source)
        yield from json_lines(batches)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = "it is a Git LFS pointer" if data.startswith(b"version https://git-lfs") else error
        raise Misuse(f"{shown(path)}: not readable as {path.suffix}: {cause}. Fetch it again.") from None


def json_lines(batches: Iterable[Any]) -> Iterator[str]:
    """A line of JSON for each row of some Arrow batches, without the index that pandas stores as a column."""
    for batch in batches:
        names, arrow_types, columns = [], [], []
        for position, field in enumerate(batch.schema):
            if not field.name.startswith(_PANDAS_INDEX_PREFIX):
                names.append(field.name)
                arrow_types.append(field.type)
                cells = batch.column(position).to_pylist()
                if column_name(field.name) == "expected_calls":
                    cells = _without_null_fields(cells)
                columns.append(cells)
        for values in zip(*columns, strict=True):
            yield _json_object(zip(names, values, arrow_types, strict=True))


def _without_null_fields(value: Any) -> Any:
    """Arrow gives each tool call the arguments of all the others, as nulls, which no real call would have."""
    if isinstance(value, list):
        return [_without_null_fields(part) for part in value]
    if isinstance(value, dict):
        return {key: _without_null_fields(part) for key, part in value.items() if part is not None}
    return value


def _json_object(entries: Iterable[tuple[Any, Any, Any]]) -> str:
    """An object, from the key, the value and the value's Arrow type of each entry."""
    members = [f"{_encode(str(key))}: {_json(value, arrow_type)}" for key, value, arrow_type in entries]
    return "{" + ", ".join(members) + "}"


def _json(value: Any, arrow_type: Any) -> str:
    """A value as JSON. `json.dumps` would not do, as it cannot write the decimal 1.10 as that number."""
    if value is None or isinstance(value, str | int):
        return _encode(value)

    # An extension type wraps one of Arrow's own.
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    if pa.types.is_map(arrow_type):
        return _json_object((key, part, arrow_type.item_type) for key, part in value)
    if isinstance(value, dict):
        return _json_struct(value, arrow_type)
    if isinstance(value, list):
        return "[" + ", ".join(_json(part, arrow_type.value_type) for part in value) + "]"
    if isinstance(value, float):
        if pa.types.is_floating(arrow_type):
            # Widened as it stands, a float32's 0.1 would be 0.10000000149. numpy prints it in its own width.
            numpy_type = arrow_type.to_pandas_dtype()
            value = float(str(numpy_type(value)))
        return _encode(value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        if value.startswith(_MEDIA_MAGIC):
            return _MEDIA
        try:
            return _encode(value.decode())
        except UnicodeDecodeError:
            return "null"  # These bytes are no text, but an archive or the like.
    if hasattr(value, "isoformat"):
        return _encode(value.isoformat())
    return _encode(str(value))


def _json_struct(struct: dict[str, Any], arrow_type: Any) -> str:
    # Arrow gives every chat message the fields of all the others, as nulls, and a chat template would act
    # on those.
    if "role" in struct:
        struct = {key: part for key, part in struct.items() if part is not None}
    if isinstance(struct.get("bytes"), bytes) and struct["bytes"].startswith(_MEDIA_MAGIC):
        # It has that form already.
        struct = struct | {"bytes": None}
    return _json_object((key, part, arrow_type.field(key).type) for key, part in struct.items())
