"""The command line that walls a process in."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_modeleval.cache import cache_folder
from pytest_modeleval.errors import Misuse

MIB = 2**20
SCRATCH = "/tmp/scratch"

# Not all of /usr: projects live in /usr/src, and data in /usr/share and /usr/local.
SYSTEM = (
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/bin", "/lib", "/lib64"),
    *("/usr/share/zoneinfo", "/etc/alternatives", "/etc/ld.so.cache"),
)
CAP_SYS_ADMIN = 1 << 21
UNASSIGNED_USERS = range(0x7000_0000, 0x7FFE_0000)

# The first byte of output proves that the walls stand and that the program exists.
ANNOUNCE = 'command -v "$1" >/dev/null || { echo "$1: not found" >&2; exit 1; }; echo; exec "$@"'


@dataclass(frozen=True)
class Limits:
    seconds: float = 60
    memory: int = 2048 * MIB
    """For each process, and for all of them together."""
    processes: int = 128
    """Threads count too."""
    disk: int = 256 * MIB
    """For each file, and for the whole scratch folder."""
    output: int = 4 * MIB


@dataclass(frozen=True)
class Tools:
    """What a command may see besides the system's programs and libraries, all of it read-only."""

    version: str
    """Changes whenever the same command could give another result."""
    paths: tuple[Path, ...] = ()
    """Shown where they are; the folders above them look empty."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """Shown under another name."""
    environment: Mapping[str, str] = field(default_factory=dict)
    hidden: tuple[Path, ...] = ()
    """Folders that stay out of sight even inside a visible one, as the home and working folders do."""


def walls(tools: Tools, limits: Limits) -> list[str]:
    """The words to put before a command."""
    program = shutil.which("bwrap")
    if program is None:
        raise Misuse(
            "code written by a model runs only in a sandbox, and bwrap is not on PATH. "
            "Install bubblewrap (`apt install bubblewrap`); it needs Linux."
        )
    environment = {"PATH": "/usr/bin:/bin", "HOME": SCRATCH, "LANG": "C.UTF-8", **tools.environment}
    return [
        *_with_leave_to_unshare(),
        *(program, "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *("--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts", "--unshare-cgroup-try"),
        *("--hostname", "sandbox"),
        *(word for name, value in environment.items() for word in ("--setenv", name, value)),
        *_file_system(tools, limits),
        *_as_ordinary_user(),
        *("prlimit", f"--nproc={limits.processes}", f"--data={limits.memory}", f"--fsize={limits.disk}"),
        *("--nofile=1024", "--core=0", "--"),
        # The parent enforces the time limit. This one is for a parent that is stopped, not dead.
        *("timeout", "--signal=KILL", str(limits.seconds + 5)),
        *("sh", "-c", ANNOUNCE, "sh"),
    ]


def _file_system(tools: Tools, limits: Limits) -> Iterator[str]:
    yield from ("--proc", "/proc", "--dev", "/dev")
    for writable in ("/tmp", "/dev/shm"):
        yield from ("--perms", "1777", "--size", str(limits.disk), "--tmpfs", writable)
    yield from ("--perms", "0777", "--dir", SCRATCH, "--chdir", SCRATCH)

    mounts = {path: path for path in (*map(Path, SYSTEM), *tools.paths) if path.exists()}
    mounts |= {Path(name): path for name, path in tools.mounts.items()}
    private = {path.resolve() for path in (Path.home(), Path.cwd(), cache_folder(), *tools.hidden)}
    covers = {
        target / folder.relative_to(source.resolve())
        for target, source in mounts.items()
        for folder in private
        if folder.is_dir() and source.resolve() in folder.parents
    }
    # Outermost first, so that a toolchain inside a covered project shows through the cover.
    for target in sorted({*mounts, *covers}):
        yield from ("--dir", str(target.parent))
        if target in mounts:
            yield from ("--ro-bind", str(mounts[target]), str(target))
        else:
            yield from ("--tmpfs", str(target))
    for sealed in (*sorted(covers), "/dev", "/"):
        yield from ("--remount-ro", str(sealed))


def _is_root() -> bool:
    return os.getuid() == 0 and Path("/proc/self/uid_map").read_text().split()[:2] == ["0", "0"]


def _with_leave_to_unshare() -> list[str]:
    """In a container, root usually lacks the capability to make namespaces outside a user namespace."""
    held = _is_root() and re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    if not held or int(held[1], 16) & CAP_SYS_ADMIN:
        return []
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("user_namespace.py"))]


def _as_ordinary_user() -> list[str]:
    """The kernel exempts root from the process limit, even inside a user namespace.

    So root's commands run as a user made up for the occasion, who owns nothing else.
    """
    if not _is_root():
        return ["--unshare-user", "--disable-userns", "--"]
    user = secrets.choice(UNASSIGNED_USERS)
    return [
        *("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--"),
        *("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "--inh-caps=-all", "--"),
    ]
