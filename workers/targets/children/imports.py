"""Makes Python import the repository's modules from the commit, wherever an editable install points.

It is copied to the app's PYTHONPATH as `sitecustomize`, with a call of `install` added, so that it holds in
every Python that the app starts. That may be 3.8, so it uses the standard library alone.
"""

# ruff: noqa: PTH110, PTH118, PTH120

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location


class CommitFinder:
    """Lets the other finders look, since path entries, hooks and links all end in a file's path."""

    def __init__(self, checkout: str, trees: list[str]) -> None:
        self._checkout = checkout
        self._trees = trees  # other copies of the repository

    def find_spec(self, name: str, path: list[str] | None = None, target: None = None) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]  # type: ignore[arg-type]
        specs = (other.find_spec(name, path, target) for other in others if hasattr(other, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.origin and spec.has_location:
            in_own_package = any(folder.startswith(self._checkout) for folder in path or ())
            if own := self.in_checkout(spec.origin, required=in_own_package):
                if not os.path.exists(own):
                    raise ModuleNotFoundError(
                        f"{name} is installed from {spec.origin}, which is not among this commit's files. "
                        "Commit it, and add it to `sources` in the suite",
                        name=name,
                    )
                return spec_from_file_location(name, own)
        elif spec and any(map(self.in_checkout, folders := spec.submodule_search_locations or [])):
            # A package without __init__.py.
            spec.submodule_search_locations = [self.in_checkout(each) or each for each in folders]
        return spec

    def in_checkout(self, path: str, *, required: bool = False) -> str | None:
        """The commit's counterpart of a path in a copy of the repository. None for any other path."""
        if path.startswith((self._checkout, os.path.dirname(os.__file__))):
            return None
        path = os.path.realpath(path)
        if _is_installed(path):
            return None
        for tree in self._trees:
            if _is_under(path, tree) and not (
                _is_under(path, sys.prefix) and sys.prefix.startswith(f"{tree}/")
            ):
                return os.path.join(self._checkout, os.path.relpath(path, tree))
        # Another clone or worktree is known by its files. Any other project is a library like the rest.
        clone = path
        while clone != "/" and not os.path.exists(f"{clone}/.git"):
            clone = os.path.dirname(clone)
        own = os.path.join(self._checkout, os.path.relpath(path, clone))
        return own if clone != "/" and (required or os.path.isfile(own)) else None  # noqa: PTH113


def _is_installed(path: str) -> bool:
    return "/site-packages/" in f"{path}/" or "/dist-packages/" in f"{path}/"


def _is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def install(checkout: str, trees: list[str]) -> None:
    finder = CommitFinder(checkout, trees)
    sys.meta_path.insert(0, finder)  # type: ignore[arg-type]
    # The commit may have modules that the working tree has lost, which no finder would come across.
    paths = [each for path in sys.path for each in (finder.in_checkout(path), path) if each]
    sys.path[:] = [path for path in paths if path != os.path.dirname(__file__)]
    hidden = PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        try:  # noqa: SIM105 - contextlib would slow every start
            hidden.loader.exec_module(module_from_spec(hidden))
        except PermissionError:  # Debian's lies in /etc, which the sandbox closes
            pass
