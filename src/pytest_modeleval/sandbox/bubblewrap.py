"""Builds the command line that puts a command in the sandbox.

It is a chain of programs, each of which takes something away and then starts the next:

    user_namespace.py   only for root in a container: gains the right to make namespaces
    bwrap               no network, no sight of other processes, and a file system of our choosing
    setpriv             only for root: becomes a user who owns nothing
    prlimit             limits on processes, memory and files
    timeout             a last resort, should the parent not enforce the time limit
    sh                  prints a line break to show that all of this worked, and starts the command
"""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_modeleval.cache import cache_folder
from pytest_modeleval.errors import Misuse

MIB = 2**20
SCRATCH = "/tmp/scratch"
"""The command's working folder and home."""

# Not all of /usr: projects live in /usr/src, and data in /usr/share and /usr/local.
SYSTEM_PATHS = (
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/bin", "/lib", "/lib64"),
    *("/usr/share/zoneinfo", "/etc/alternatives", "/etc/ld.so.cache"),
)
CAP_SYS_ADMIN = 1 << 21
"""The capability that it takes to make namespaces, as a bit of `CapEff` in /proc/self/status."""
UNASSIGNED_USERS = range(0x7000_0000, 0x7FFE_0000)
GRACE_SECONDS = 5
"""How much later than the parent `timeout` stops a command."""

STARTED = b"\n"
"""The first byte of output. It proves that the sandbox stands and that the program exists."""
ANNOUNCE_AND_RUN = 'command -v "$1" >/dev/null || { echo "$1: not found" >&2; exit 1; }; echo; exec "$@"'


@dataclass(frozen=True)
class Limits:
    """What a command may use. Sizes are in bytes."""

    seconds: float = 60
    memory: int = 2048 * MIB
    """For each process, and for all of them together."""
    processes: int = 128
    """Threads count too."""
    disk: int = 256 * MIB
    """For each file, and for the whole scratch folder."""
    output: int = 4 * MIB
    """For standard output and standard error together."""


@dataclass(frozen=True)
class Tools:
    """What a command may see besides the system's programs and libraries, all of it read-only."""

    version: str
    """Changes whenever the same command could give another result. It is part of the cache's key."""
    paths: tuple[Path, ...] = ()
    """Shown where they are; the folders above them look empty."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """Shown under another name, which is the key."""
    environment: Mapping[str, str] = field(default_factory=dict)
    hidden: tuple[Path, ...] = ()
    """Folders that stay out of sight even inside a visible one, as the home, working and cache folders do."""


def sandbox_prefix(tools: Tools, limits: Limits) -> list[str]:
    """The words to put before a command, so that it runs in the sandbox."""
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise Misuse(
            "code written by a model runs only in a sandbox, and bwrap is not on PATH. "
            "Install bubblewrap (`apt install bubblewrap`); it needs Linux."
        )
    words = _user_namespace_if_needed()
    words += [bwrap, "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    words += ["--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts", "--unshare-cgroup-try"]
    words += ["--hostname", "sandbox"]
    environment = {"PATH": "/usr/bin:/bin", "HOME": SCRATCH, "LANG": "C.UTF-8", **tools.environment}
    for name, value in environment.items():
        words += ["--setenv", name, value]
    words += _file_system(tools, limits)
    words += _as_ordinary_user()
    words += ["prlimit", f"--nproc={limits.processes}", f"--data={limits.memory}", f"--fsize={limits.disk}"]
    words += ["--nofile=1024", "--core=0", "--"]
    # The parent enforces the time limit. This one is for a parent that is stopped, not dead.
    words += ["timeout", "--signal=KILL", str(limits.seconds + GRACE_SECONDS)]
    words += ["sh", "-c", ANNOUNCE_AND_RUN, "sh"]
    return words


def _file_system(tools: Tools, limits: Limits) -> list[str]:
    """bwrap's options for a file system that holds only the tools, and is writable only in memory."""
    words = ["--proc", "/proc", "--dev", "/dev"]
    for writable in ("/tmp", "/dev/shm"):
        words += ["--perms", "1777", "--size", str(limits.disk), "--tmpfs", writable]
    words += ["--perms", "0777", "--dir", SCRATCH, "--chdir", SCRATCH]

    # Each place in the sandbox, and the real path that is shown there.
    mounts = {path: path for path in (*map(Path, SYSTEM_PATHS), *tools.paths) if path.exists()}
    mounts |= {Path(name): path for name, path in tools.mounts.items()}
    covered = _places_to_cover(mounts, tools.hidden)
    # Outermost first, so that a toolchain inside a covered project shows through the cover.
    for place in sorted({*mounts, *covered}):
        words += ["--dir", str(place.parent)]
        if place in mounts:
            words += ["--ro-bind", str(mounts[place]), str(place)]
        else:
            words += ["--tmpfs", str(place)]
    # These had to be writable until now, so that mount points could be made in them.
    for sealed in (*sorted(covered), "/dev", "/"):
        words += ["--remount-ro", str(sealed)]
    return words


def _places_to_cover(mounts: Mapping[Path, Path], hidden: tuple[Path, ...]) -> set[Path]:
    """The places in the sandbox where a mount would show a private folder. An empty one goes over each."""
    private_folders = {path.resolve() for path in (Path.home(), Path.cwd(), cache_folder(), *hidden)}
    places = set()
    for place, source in mounts.items():
        real_source = source.resolve()
        for folder in private_folders:
            if folder.is_dir() and real_source in folder.parents:
                places.add(place / folder.relative_to(real_source))
    return places


def _is_root() -> bool:
    """Whether this is the real root, and not an ordinary user who is called root in a user namespace."""
    # A line of uid_map starts with a user's id inside the namespace, and then the id outside it.
    return os.getuid() == 0 and Path("/proc/self/uid_map").read_text().split()[:2] == ["0", "0"]


def _user_namespace_if_needed() -> list[str]:
    """In a container, root usually lacks the capability to make namespaces outside a user namespace."""
    if not _is_root():
        return []
    capabilities = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    if not capabilities or int(capabilities[1], 16) & CAP_SYS_ADMIN:
        return []
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("user_namespace.py"))]


def _as_ordinary_user() -> list[str]:
    """The last of bwrap's options, and for root the command that gives up being root.

    The kernel exempts root from the process limit, even inside a user namespace. So root's commands run as a
    user made up for the occasion, who owns nothing else.
    """
    if not _is_root():
        return ["--unshare-user", "--disable-userns", "--"]
    user = secrets.choice(UNASSIGNED_USERS)
    return [
        *("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--"),
        *("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "--inh-caps=-all", "--"),
    ]
