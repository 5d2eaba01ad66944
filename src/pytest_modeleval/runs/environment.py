"""Where a run was made."""

import os
import platform
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata

PACKAGES = ("pytest-modeleval", "pytest", "torch", "transformers", "tokenizers", "peft")


def environment() -> dict[str, str]:
    facts = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    facts["hardware"] = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    if gpus := _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader"):
        facts["gpu"] = ", ".join(gpus.splitlines())
    if commit := _output("git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"):
        facts["git"] = commit
    return facts


def _output(*command: str) -> str:
    """What a program prints. Nothing if it is not installed, or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    return done.stdout.strip() if done.returncode == 0 else ""
