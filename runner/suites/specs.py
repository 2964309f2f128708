"""Reading a suite's target and scorers, with the files that they name filled in."""

import posixpath
from collections.abc import Sequence
from typing import Any

import orjson

from runner.errors import BadInput
from runner.git import paths
from runner.git.trees import Tree
from runner.suites.places import Place
from runner.suites.text import open_text, read_json
from runner.suites.yamlfile import as_data, as_typed, as_words, parse_yaml, read_yaml
from scorers.base import Scorer
from scorers.registry import scorer_for
from workers.targets.base import TargetSpec
from workers.targets.registry import target_for

MAX_INLINED_BYTES = 32 << 20
MAX_SCORERS = 100
_TEXT_OPTIONS = {"name", "rubric", "system", "prompt", "turns", "command", "setup", "headers", "env"}


class SpecReader:
    """Reads for one suite. `target_files` and `scorer_files` collect the paths that were named."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self._tree = tree
        self._folder = folder
        self._files: dict[str, tuple[Any, int]] = {}
        self._own: dict[str, list[Scorer]] = {}
        self._inlined = 0
        self._shared_names: set[str] = set()
        self.target_files: set[str] = set()
        self.scorer_files: set[str] = set()

    def target(self, place: Place) -> TargetSpec:
        spec = self._inline_all(place, self.target_files)
        if not isinstance(spec, dict):
            raise place.problem("should be a mapping, such as {model: openai/gpt-5.4-mini, prompt: ...}")
        with place.checking():
            return target_for(_options(spec))

    def shared_scorers(self, place: Place) -> list[Scorer]:
        scorers = self._scorers(place, self._specs(place))
        self._shared_names = {scorer.name for scorer in scorers if scorer.name}
        return scorers

    def own_scorers(self, value: Any, where: str) -> Sequence[Scorer]:
        """A case's scorers, which a table's cell gives as JSON or YAML. Equal ones are built once."""
        if (key := repr(value)) not in self._own:
            parsed = parse_yaml(value, f"{where}: scorers") if isinstance(value, str) else value
            place = Place(parsed, where, field="scorers")
            self._own[key] = self._scorers(place, self._specs(place))
        return self._own[key]

    def _specs(self, place: Place) -> list[dict[str, Any]]:
        found = self._inline_all(place, self.scorer_files)
        specs = [] if found is None else [found] if isinstance(found, dict) else found
        if not isinstance(specs, list) or not all(isinstance(spec, dict) for spec in specs):
            raise place.problem("should be a list of scorers, such as [{type: contains, value: Paris}]")
        if len(specs) > MAX_SCORERS:
            raise place.problem(f"more than the limit of {MAX_SCORERS} scorers")
        return [_options(spec) for spec in specs]

    def _scorers(self, place: Place, specs: list[dict[str, Any]]) -> list[Scorer]:
        given = {spec["name"] for spec in specs if isinstance(spec.get("name"), str)}
        used = set(self._shared_names)
        scorers = []
        for number, spec in enumerate(specs):
            here = place[number] if isinstance(place.value, list) else place
            name = spec.get("name") or _free_name(str(spec.get("type")), used | given)
            with here.checking():
                scorers.append(scorer_for(spec | {"name": name}))
            if name in used or len(name) > 200 or not name.isprintable():
                raise here["name"].problem(f"{name[:60]!r} is taken, too long or not one line of text")
            used.add(name)
        return scorers

    def _inline_all(self, place: Place, named: set[str]) -> Any:
        self._inlined = 0
        return self._inline(place, named)

    def _inline(self, place: Place, named: set[str]) -> Any:
        match place.value:
            case {"file": str(name), **rest} if not rest and "{{" not in name:
                try:
                    path = paths.join(self._folder, name)
                    named.add(path)
                    return self._content(path)
                except BadInput as error:
                    raise place.problem(str(error)) from None
            case dict(options):
                # A corpus is the application's data too, so it must stay among the sources.
                return {
                    key: self._inline(place[key], self.target_files if key == "corpus" else named)
                    if isinstance(item, dict | list)
                    else item
                    for key, item in options.items()
                }
            case list(items):
                return [
                    self._inline(place[at], named) if isinstance(item, dict | list) else item
                    for at, item in enumerate(items)
                ]
        return place.value

    def _content(self, path: str) -> Any:
        if path not in self._files:
            if len(self._files) == paths.MAX_NAMED:
                raise BadInput(f"more than the limit of {paths.MAX_NAMED:,} files are named by `file`.")
            data = self._tree.read(path)
            _check_inlined(len(data) + sum(size for _, size in self._files.values()))
            value = read_document(data, path)
            self._files[path] = value, len(orjson.dumps(value))
        value, size = self._files[path]
        self._inlined += size
        _check_inlined(self._inlined)
        return value


def read_document(data: bytes, path: str) -> Any:
    """JSON and YAML files as data, and any other as text."""
    suffix = posixpath.splitext(path)[1].lower()
    if suffix in (".yaml", ".yml"):
        return read_yaml(data, path)
    return read_json(data, path) if suffix == ".json" else open_text(data, path).read()


def _check_inlined(size: int) -> None:
    if size > MAX_INLINED_BYTES:
        raise BadInput(f"the files named by `file` add up to more than {MAX_INLINED_BYTES >> 20} MB.")


def _options(spec: dict[str, Any]) -> dict[str, Any]:
    return {key: _option(key, value) for key, value in spec.items()}


def _option(key: str, value: Any) -> Any:
    """Text and expected answers stay as typed. Elsewhere, `0.70` is a number."""
    if key in _TEXT_OPTIONS:
        return as_words(value)
    if key == "http" and isinstance(value, dict):
        return _options(value)
    if key == "value" and isinstance(value, list):
        return [_option(key, item) for item in value]
    return as_typed(value) if key == "value" and not isinstance(value, dict) else as_data(value)


def _free_name(kind: str, taken: set[str]) -> str:
    names = (kind if number == 1 else f"{kind}-{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
