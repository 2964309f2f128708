"""Runs one command, and kills all that it started when it exits or the worker lets go.

A script: guard.py LIFELINE UID:GID FOLDER READ WRITE COMMAND... The lifeline is a socket. The worker
sends a byte on it to stop the command; if it closes without one the worker is dead, and FOLDER is removed
too. With WRITE, the command is confined to that folder and the lines of READ.
There is one guard for every child, so it imports little.
"""

import ctypes
import os
import select
import signal
import sys
import warnings  # noqa: F401 - execvp needs it, and the other user may be unable to read it

sys.path.append(__file__.rsplit("/", 4)[0])  # it runs without site-packages
from workers.targets import confine

_PR_SET_CHILD_SUBREAPER = 36
_INTERFERENCE = 75


def _start(command: list[str], user: str, read: str, write: str) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
        if user:
            uid, gid = map(int, user.split(":"))
            os.setgroups([])
            os.setgid(gid)
            os.setuid(uid)
        if write:
            confine.restrict(read.splitlines(), [write])
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror or error}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _watch(pid: int, lifeline: int, signals: int) -> int:
    """The command's exit code, as a shell gives it."""
    while lifeline not in select.select([lifeline, signals], [], [])[0]:
        if signal.SIGTERM in os.read(signals, 4096):
            break
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return _INTERFERENCE


def _kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return


def _children() -> list[int]:
    if sys.platform != "linux":
        return []
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):
            continue
    return found


def _sweep(group: int) -> None:
    """Kill the process group, then each generation of those that left it, as they are orphaned."""
    _kill(-group)
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in _children():
                    _kill(pid)
                os.wait()
    except ChildProcessError:
        return


def main() -> int:
    descriptor, user, folder, read, write, *command = sys.argv[1:]
    lifeline = os.dup(int(descriptor))  # not inherited, and low enough for `select`
    os.close(int(descriptor))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    pid = _start(command, user, read, write)
    code = _watch(pid, lifeline, signals)
    _sweep(pid)
    if folder and select.select([lifeline], [], [], 0)[0] and not os.read(lifeline, 1):
        import shutil

        shutil.rmtree(folder, ignore_errors=True)
    return code


if __name__ == "__main__":
    sys.exit(main())
