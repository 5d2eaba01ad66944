import pytest

from pytest_modeleval.rust.api import index
from pytest_modeleval.rust.compiler import Compiler


@pytest.fixture(scope="session")
def indexed(tmp_path_factory):
    """A suite's folder with a pinned index, which takes seconds to build."""
    folder = tmp_path_factory.mktemp("suite")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODELEVAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        (folder / index.FILE).write_text(index.build(Compiler.of(folder)))
    return folder
