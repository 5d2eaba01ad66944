import os
import signal
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from _pytest.pytester import SysModulesSnapshot
from hypothesis import settings

from tests.project import Project
from tests.support import MODEL, MODEL_COMMIT

LIBRARIES = {name for name, owners in packages_distributions().items() if "pytest" not in str(owners)}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored. The programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# pytester moves HOME, which would send every test to download the model again.
os.environ.setdefault(
    "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser())
)


@pytest.fixture(autouse=True, scope="session")
def libraries_stay_imported():
    """pytester forgets the modules that a test imports, and torch and its kin cannot be imported twice."""
    forget = SysModulesSnapshot.restore

    def restore(snapshot):
        modules = {
            name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] in LIBRARIES
        }
        forget(snapshot)
        sys.modules.update(modules)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SysModulesSnapshot, "restore", restore)
        yield


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("MODELEVAL_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public reference data is not beside this checkout, in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def real_model():
    """The folder of SmolLM2-135M-Instruct."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.safetensors", "*.txt"]
    return Path(snapshot_download(MODEL, revision=MODEL_COMMIT, allow_patterns=patterns))


@pytest.fixture
def project(pytester, capsys, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return Project(pytester, capsys)
