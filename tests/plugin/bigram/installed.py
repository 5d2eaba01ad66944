"""A project in which the backend `bigram` is installed."""

from pathlib import Path

import pytest


@pytest.fixture
def project(project, monkeypatch):
    source = Path(__file__).with_name("bigram_backend.py").read_text(encoding="utf-8")
    project.install_backend("bigram", source, monkeypatch)
    return project
