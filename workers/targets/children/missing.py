"""Names the variables and files that an app may miss, and the settings that give it them."""

import json
import os
import re
from collections.abc import Collection

from workers.targets.base import CodeContext

_NAME = r"[A-Z][A-Z0-9_]{1,62}[A-Z0-9]\b"
# As in os.environ["NAME"], getenv("NAME"), process.env.NAME and ENV["NAME"].
_READ = re.compile(rf"""(?:environ|env|ENV)(?:\.get|\.fetch|::var)?(?:\.|[(\[]\s*["'])({_NAME})""".encode())
_SAYS_UNSET = re.compile(r"environment variable|env var|not set|unbound variable", re.IGNORECASE)
_SETTINGS_FIELD = re.compile(r"^(\w+)\n +Field required", re.MULTILINE)  # pydantic's, in lower case
# A path in the checkout, as Python, Node and SQLite miss one.
_NO_FILE = re.compile(r"(?i)no such file or directory(:|, \w+) '[^/]|unable to open database|no such table")
_ONLY_SOURCES = (
    "The code runs in a copy of the files in `sources`, which by default are those in git but the suite's "
    "own. If it needs another, `git add` it or name it in `sources`. Reach a large one by an absolute path."
)
_NEVER = re.compile(r"FAIRDRAW_.*|(OPENAI|ANTHROPIC)_(API_KEY|API_BASE|BASE_URL)|CI|PWD|SHELL|TERM|USER")


def read_by(context: CodeContext) -> set[str]:
    files = context.files(context.snapshot) if context.snapshot else ()
    return {name.decode() for _, _, content in files for name in _READ.findall(content)}


def advice(failure: str, read: set[str], given: Collection[str], context: CodeContext) -> str:
    """On the variables or the file that the failure names. Empty if it names none that the code lacks."""
    here = _set_here(context)
    named = set(re.findall(rf"\b{_NAME}", failure)) & (read | here)
    for line in filter(_SAYS_UNSET.search, failure.splitlines()):
        named |= {name for name in re.findall(rf"\b{_NAME}", line) if "_" in name}
    for field in _SETTINGS_FIELD.findall(failure):
        named |= {name for name in here if f"_{name}".endswith(f"_{field.upper()}")}
    return _how_to_pass(named, given, context) or (_ONLY_SOURCES if _NO_FILE.search(failure) else "")


def withheld(read: set[str], given: Collection[str], context: CodeContext) -> str:
    """On the variables that the code reads, and would get if the user ran it by hand."""
    return _how_to_pass(read & _set_here(context), given, context)


def _set_here(context: CodeContext) -> set[str]:
    """A service never tells which variables its worker has."""
    return set(os.environ) if context.access.own_machine else set()


def _how_to_pass(suspects: set[str], given: Collection[str], context: CodeContext) -> str:
    wanted = sorted(name for name in suspects if name not in given and not _NEVER.fullmatch(name))
    if not wanted:
        return ""
    names, passed = ", ".join(wanted), context.access.pass_env
    if set(wanted) <= set(passed):
        return f"The code does not get {names}: listed in `pass_env`, but not set where fairdraw runs it."
    table = context.repo if re.fullmatch(r"[\w-]+", context.repo, re.ASCII) else json.dumps(context.repo)
    where = (
        "a settings file, and name that with --config or FAIRDRAW_CONFIG"
        if context.access.own_machine
        else "the service settings"
    )
    return (
        f"The code does not get {names}, because it sees only the variables in `pass_env`. If that is "
        f"needed, put this in {where}:\n"
        f"[repos.{table}]\npass_env = {json.dumps(list(dict.fromkeys([*passed, *wanted])))}"
    )
