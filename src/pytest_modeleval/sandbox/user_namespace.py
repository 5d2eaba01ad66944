"""A script that runs a command in a new user namespace, in which every user and group is itself.

There, a container's root may make the sandbox's other namespaces, and can still become an ordinary user.
"""

import ctypes
import os
import sys

CLONE_NEWUSER = 0x10000000
EVERY_ID_AS_ITSELF = b"0 0 4294967295"
"""A line of an id map: the first id inside the namespace, the first id outside, and how many follow."""


def main(command: list[str]) -> None:
    parent = os.getpid()
    read_end, write_end = os.pipe()
    # Only a process outside the namespace may map more than one user. So a child stays outside to do that.
    if os.fork() == 0:
        os.close(write_end)
        # A byte says that the parent is in its namespace. If it fails, the pipe closes without one.
        if os.read(read_end, 1):
            for id_map in ("uid_map", "gid_map"):
                os.write(os.open(f"/proc/{parent}/{id_map}", os.O_WRONLY), EVERY_ID_AS_ITSELF)
        return
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER) != 0:
        raise OSError(os.strerror(ctypes.get_errno()))
    os.write(write_end, b".")
    _, child_status = os.wait()
    if child_status == 0:
        os.execv(command[0], command)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except OSError as error:
        sys.exit(f"root has no CAP_SYS_ADMIN here, and cannot set up a user namespace either: {error}")
