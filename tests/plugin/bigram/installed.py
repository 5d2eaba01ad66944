"""A project in which the backend `bigram` is installed."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture
def project(project, monkeypatch):
    site = shutil.copytree(Path(__file__).parent, project.path / "site")
    project.write("site/bigram-1.dist-info/METADATA", "Name: bigram\nVersion: 1")
    project.write(
        "site/bigram-1.dist-info/entry_points.txt", "[modeleval.backends]\nbigram = bigram_backend:BACKEND"
    )
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    return project
