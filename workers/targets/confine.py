"""The default sandbox, on Linux's Landlock. It needs no privileges, and so suits a container.

    python -I -m workers.targets.confine [--read PATH]... [--write PATH]... -- COMMAND...

The numbers are from <linux/landlock.h>; those of the system calls are the same on every common
architecture. Every guard process imports this, so it does without pathlib.
"""

# ruff: noqa: PTH112, PTH208

import ctypes
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_VERSION = 0x20080522
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE, _CONNECT_UNIX = 1, 2, 4, 8, 1 << 14, 1 << 16
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SIGNALS_AND_ABSTRACT_SOCKETS = 3
# The versions that brought each right. Before the first, any file could be truncated.
LEAST_VERSION, _SCOPES_VERSION, UNIX_SOCKETS_VERSION = 3, 6, 9

# Of /etc only what programs need, since settings and their passwords often lie there.
_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib64", "/proc", "/sys", "/dev/random", "/dev/urandom"),
    *("/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/tls/certs", "/etc/pki/ca-trust"),
    *("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/gai.conf", "/etc/services"),
    *("/etc/passwd", "/etc/group", "/etc/localtime", "/etc/ld.so.cache", "/etc/mime.types"),
    *("/etc/alternatives", "/etc/os-release", "/etc/debian_version", "/etc/pip.conf"),
)
_NOT_PROGRAMS = ("local", "src", "etc", "var")  # in /usr and /usr/local
_SCRATCH = ("/dev/null", "/dev/zero", "/dev/shm")
_libc = ctypes.CDLL(None, use_errno=True)


def version() -> int:
    """Of Landlock on this system. Under 1 where it is missing or switched off."""
    return int(_libc.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)) if sys.platform == "linux" else 0


def system_paths() -> list[str]:
    folders = filter(os.path.isdir, ("/usr", "/usr/local"))
    names = [(folder, name) for folder in folders for name in os.listdir(folder)]
    return [*_SYSTEM, *(f"{folder}/{name}" for folder, name in names if name not in _NOT_PROGRAMS)]


def restrict(read: list[str], write: list[str]) -> None:
    """Leave this process and its children only the system's files and these. Raises `OSError`."""
    found = version()
    if found < LEAST_VERSION:
        raise OSError("this needs Linux 6.2 or later, with Landlock enabled")
    every_right = (1 << 15) - 1 | (_CONNECT_UNIX if found >= UNIX_SOCKETS_VERSION else 0)
    scopes = _SIGNALS_AND_ABSTRACT_SOCKETS if found >= _SCOPES_VERSION else 0
    handled = struct.pack("=QQQ", every_right, 0, scopes)
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, handled, len(handled), 0))
    rights = dict.fromkeys([*system_paths(), *read], _READ)
    rights |= dict.fromkeys(_SCRATCH, every_right & ~_CONNECT_UNIX) | dict.fromkeys(write, every_right)
    for path in filter(os.path.exists, rights):
        allowed = rights[path] if os.path.isdir(path) else rights[path] & _OF_FILES
        rule = struct.pack("=Qi", allowed, os.open(path, os.O_PATH))
        _checked(_libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0))
    # Root's capabilities would let it read the environment of the worker all the same.
    _checked(_libc.capset(struct.pack("=Ii", _CAPABILITIES_VERSION, 0), bytes(24)))
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


if __name__ == "__main__":
    import argparse

    parser = argparse.ArgumentParser(description="Run a command that can open only system files and these.")
    parser.add_argument("--read", action="append", default=[], metavar="PATH")
    parser.add_argument("--write", action="append", default=[], metavar="PATH")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    try:
        restrict(options.read, options.write)
        os.execvp(options.command[0], options.command)
    except OSError as error:
        sys.exit(f"cannot run {options.command[0]} confined: {error}")
