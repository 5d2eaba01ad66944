"""Where a run was made."""

import os
import platform
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata

PACKAGES = ("pytest-modeleval", "pytest", "torch", "transformers", "tokenizers", "peft")


def environment() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    found["hardware"] = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    if gpus := _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader"):
        found["gpu"] = ", ".join(gpus.splitlines())
    if commit := _output("git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"):
        found["git"] = commit
    return found


def _output(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    return done.stdout.strip() if done.returncode == 0 else ""
