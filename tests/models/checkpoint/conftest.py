import shutil

import pytest

from tests.models.engine.conftest import one_thread, tiny  # noqa: F401


@pytest.fixture
def ckpt(tiny, tmp_path, monkeypatch):  # noqa: F811
    """A copy of `tiny` that a test may change, in the working folder."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(tiny, tmp_path / "ckpt")
