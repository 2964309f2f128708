"""The suites that one check covers, where they are named by paths and globs."""

from runner.errors import BadInput
from runner.git import paths
from runner.git.trees import Tree, WorkingTree
from runner.plan.commits import Revision, suites_among
from runner.service import Service
from runner.views.base import WORKING_TREE
from runner.views.requests import SuiteAt, SuitesAt

_MOST_SUITES = 100


def find_suites(service: Service, at: SuitesAt) -> list[str]:
    """Each is known to load. A glob also covers what it matches on the trusted branch."""
    own, trusted, on_trusted = _trees(service, at)
    named: dict[str, None] = {}
    required: set[str] = set()
    for pattern in (paths.join("", each) for each in at.suites):
        if paths.fixed_part(pattern) == pattern:
            named[pattern] = None
            continue
        before = suites_among(trusted, trusted.glob(pattern)) if trusted else []
        found = sorted({*suites_among(own, own.glob(pattern)), *filter(own.exists, [pattern, *before])})
        if not found and (on_trusted or not before):
            raise BadInput(f"no suite matches {pattern!r}")
        named |= dict.fromkeys(found)
        required.update(before)
    if len(named) > _MOST_SUITES:
        raise BadInput(f"{len(named):,} suites are named, and the most for one check is {_MOST_SUITES}")
    for path in named:
        revision = Revision(service, SuiteAt(repo=at.repo, sha=at.sha, suite=path))
        required.discard(path)
        if trusted and not trusted.exists(path):  # a renamed suite is compared with its old self
            required.discard(revision.last_working(trusted.sha, lambda found: found.suite.path)[0] or "")
    if required and not on_trusted:
        raise BadInput(
            f"the trusted branch has the suite {', '.join(sorted(required))}, and this commit does not. "
            "Restore it, or rebase if it is new. To retire a suite, have an admin merge its removal alone."
        )
    return list(named)


def _trees(service: Service, at: SuitesAt) -> tuple[Tree, Tree | None, bool]:
    """The commit's, the trusted one that it answers to, and whether it is on the trusted branch itself."""
    repository = service.repository(at.repo)
    if repository is None:
        return WorkingTree(service.root), None, True
    repository.refresh()
    tip = repository.trusted_tip()
    if at.sha == WORKING_TREE and at.repo == service.local_name:
        return WorkingTree(service.root), repository.tree(tip) if tip else None, False
    sha = repository.resolve(at.sha)
    on_trusted = repository.is_trusted(sha, tip)
    trusted = repository.first_parent(sha) if on_trusted else tip
    return repository.tree(sha), repository.tree(trusted) if trusted else None, on_trusted
