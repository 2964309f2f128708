"""The quarantine file, and what git knows of its past."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

from runner.errors import BadInput
from runner.git import paths
from runner.git.repository import Repository, checked_sha
from runner.git.trees import Tree
from runner.suites.documents import as_words, read_yaml
from runner.suites.places import Place
from runner.suites.suite import QuarantinedCase

MAX_HISTORY = 1000


@dataclass(frozen=True, slots=True)
class QuarantineChange:
    """A commit that changed the file. `size` is the number of entries after it."""

    sha: str
    author: str
    date: date
    size: int


@dataclass(frozen=True, slots=True)
class QuarantineHistory:
    added: dict[str, QuarantineChange]  # by case id: the commit that last put it on the list
    sizes: list[QuarantineChange]  # along the branch itself, oldest first


def load_quarantine(tree: Tree, path: str, case_ids: Collection[str]) -> list[QuarantinedCase]:
    document = Place(read_yaml(tree.read(path), path), path, 1)
    if not isinstance(document.value, list | None):
        raise document.problem("should be a list of {case, owner, reason, review_by}")
    entries: dict[str, QuarantinedCase] = {}
    for number, value in enumerate(document.value or []):
        place = Place(value, path, document[number].line)
        with place.checking(QuarantinedCase.model_fields):
            entry = QuarantinedCase.model_validate(as_words(place.value))
        if entry.case not in case_ids:
            raise place["case"].problem(f"the suite has no case with the id {entry.case[:80]!r}")
        if entries.setdefault(entry.case, entry) is not entry:
            raise place["case"].problem(f"{entry.case!r} is listed twice")
    return list(entries.values())


def quarantine_history(repository: Repository, sha: str, path: str) -> QuarantineHistory:
    """Who added each entry of the list at `sha`, and how the list grew."""
    path = paths.join("", path)
    # The whole graph credits an entry to its author, not to whoever merged it.
    graph = _log(repository, sha, path, "--topo-order")
    branch = _log(repository, sha, path, "--first-parent")
    commits = list({sha, *(commit for line in graph + branch for commit in [line[0], *line[1].split()])})
    versions = repository.git.objects(f"{commit}:{path}" for commit in commits)
    listed = {commit: _listed_ids(data, path) for commit, data in zip(commits, versions, strict=True)}

    def change(commit: str, author: str, day: str) -> QuarantineChange:
        name = "".join(filter(str.isprintable, author))
        return QuarantineChange(commit, name, date.fromisoformat(day), len(listed[commit] or ()))

    added: dict[str, QuarantineChange] = {}
    for commit, parents, author, day in graph:
        before = [listed[parent] for parent in parents.split()]
        for case in (listed[commit] or set()).intersection(listed[sha] or ()):
            # A version that cannot be read removed nothing, so the commit that mends it adds nothing.
            if all(case not in (added if ids is None else ids) for ids in before):
                added[case] = change(commit, author, day)
    sizes = [change(commit, author, day) for commit, _, author, day in branch if listed[commit] is not None]
    return QuarantineHistory(added, sizes)


def _log(repository: Repository, sha: str, path: str, order: str) -> list[list[str]]:
    options = ["--reverse", "--parents", "--no-show-signature", "--no-follow", "--format=%H%n%P%n%aN%n%as"]
    lines = repository.git.records(
        "log", "-z", order, f"-{MAX_HISTORY}", *options, checked_sha(sha), "--", path
    )
    return [line.split("\n") for line in lines]


def _listed_ids(data: bytes | None, path: str) -> set[str] | None:
    """None for a version that cannot be read."""
    try:
        entries = as_words(read_yaml(data or b"", path)) or []
        return {entry["case"].strip() for entry in entries}
    except (BadInput, TypeError, KeyError, AttributeError):
        return None
