"""Importing a promptfoo configuration: one suite for each pair of prompt and provider."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import orjson
import yaml

from runner.errors import BadInput, Conflict
from runner.git.trees import WorkingTree
from runner.importers.promptfoo_config import FILE, Config, NotCarried, listed, read_file
from runner.importers.promptfoo_tests import CaseImporter
from runner.suites.documents import as_data, as_words
from runner.suites.load import load_suite
from runner.suites.suite import DEFAULT_PATH
from runner.suites.templates import renderer

CASES = "fairdraw-cases.jsonl"
UNSCORED = "fairdraw-unscored.jsonl"
_CARRIED = ("description", "prompts", "providers", "targets", "tests", "defaultTest", "evaluateOptions")
_PROMPT_PATH = re.compile(r"[^\s{}]+\.(txt|md|j2|json|ya?ml|py|js)(:\w+)?")


@dataclass(frozen=True, slots=True)
class Imported:
    files: list[Path]
    not_carried: list[str]


def import_promptfoo(config_path: Path, out_dir: Path) -> Imported:
    """Write the suites and their cases. Given a CSV file of tests, write the cases alone."""
    config = Config(config_path)
    only_tests = config_path.suffix.lower() == ".csv"
    document = {"tests": config_path.name} if only_tests else read_file(config_path)
    if not isinstance(document, dict) or not document.keys() & {"prompts", "tests"}:
        raise BadInput(
            f"{config_path}: not a promptfoo configuration in YAML or JSON, with prompts and tests."
        )
    config.leave_others(config_path.name, document, (*_CARRIED, "assertionTemplates", "$schema"))
    targets = [] if only_tests else _targets(config, document, out_dir)
    importer = CaseImporter(config, document, targets[0]["model"] if targets else "provider/model")
    cases = importer.cases()
    if not cases:
        raise BadInput("\n".join([f"{config_path}: no test could be imported.", *config.not_carried()]))
    files = _case_files(config, cases, has_shared=bool(importer.shared_scorers))
    if only_tests:
        config.leave(CASES, "a table has no prompt or model; run `fairdraw init`, and name this as `cases`")
    suites = dict(_suites(config, document, targets, importer.shared_scorers))
    written = _write(out_dir, suites | files)
    for name in suites:
        _try_out(config, out_dir, name)
    return Imported(written, config.not_carried())


def _targets(config: Config, document: dict[str, Any], out_dir: Path) -> list[dict[str, Any]]:
    models: list[dict[str, Any]] = []
    prompts: list[Any] = []
    for number, provider in enumerate(listed(document.get("providers") or document.get("targets")), 1):
        where = f"providers[{number}]"
        try:
            models.append(config.target(provider, where))
        except NotCarried as reason:
            config.leave(where, str(reason))
        else:
            if "temperature" not in models[-1].get("params", {}):
                config.leave(
                    where,
                    "no temperature is set, so the provider's default applies; promptfoo mostly sends 0",
                )
    given = document.get("prompts")
    for number, prompt in enumerate(list(given) if isinstance(given, dict) else listed(given), 1):
        try:
            prompts += _prompts(config, prompt, f"prompts[{number}]", out_dir)
        except (NotCarried, BadInput) as reason:
            config.leave(f"prompts[{number}]", str(reason).rstrip("."))
    if not models or not prompts:
        config.leave(DEFAULT_PATH, "the target is incomplete; fill in its model and prompt")
    pairs = product(prompts or ["{{ prompt }}"], models or [{"model": "provider/model"}])
    return [{"model": model["model"], "prompt": prompt, **model} for prompt, model in pairs]


def _prompts(config: Config, prompt: Any, where: str, out_dir: Path) -> Iterator[Any]:
    if isinstance(prompt, dict):
        config.leave_others(where, prompt, ("id", "raw", "label"))
        prompt = prompt.get("raw") or prompt.get("id")
    if not isinstance(prompt, str):
        yield as_words(prompt)
    elif prompt.startswith(FILE) or _PROMPT_PATH.fullmatch(prompt):
        for path in config.files(prompt):
            yield from _prompts_in_file(path, out_dir)
    elif "://" in prompt.partition(" ")[0]:
        raise NotCarried("a prompt from another service has no equivalent")
    else:
        yield _messages_or_text(str(prompt))


def _prompts_in_file(path: Path, out_dir: Path) -> list[Any]:
    if path.suffix in (".csv", ".jsonl"):
        raise NotCarried(f"{path.name}: a table of prompts has no equivalent")
    content = read_file(path)
    parts = re.split(r"(?m)^---[ \t]*$", content) if path.suffix == ".txt" else [content]
    if len(parts) > 1:
        return [part.strip() for part in parts if part.strip()]
    # Where it can, the suite points at the file, so that later edits to it are what gets measured.
    inside = path.resolve().is_relative_to(out_dir.resolve())
    return [{"file": os.path.relpath(path.resolve(), out_dir.resolve())} if inside else as_words(content)]


def _messages_or_text(prompt: str) -> Any:
    with suppress(orjson.JSONDecodeError):
        if isinstance(messages := orjson.loads(prompt), list):
            return messages
    return prompt


def _case_files(config: Config, cases: list[dict[str, Any]], *, has_shared: bool) -> dict[str, bytes]:
    files = {CASES: cases}
    bare = [] if has_shared else [case for case in cases if "scorers" not in case]
    if len(bare) == len(cases):
        config.leave(CASES, "no test is left with an assertion; add `scorers` to the suite")
    elif bare:
        files = {CASES: [case for case in cases if "scorers" in case], UNSCORED: bare}
        config.leave(
            UNSCORED, f"{len(bare)} tests have no assertion left; give them scorers, then list this file"
        )
    return {name: b"".join(orjson.dumps(row) + b"\n" for row in rows) for name, rows in files.items()}


def _suites(
    config: Config, document: dict[str, Any], targets: list[dict[str, Any]], scorers: list[dict[str, Any]]
) -> Iterator[tuple[str, bytes]]:
    options = as_data(document.get("evaluateOptions"))
    options = options if isinstance(options, dict) else {}
    config.leave_others("evaluateOptions", options, ("repeat",))
    title = " ".join(str(document.get("description") or "imported").split())[:150]
    for number, target in enumerate(targets, 1):
        suite = {
            "name": title if number == 1 else f"{title} {number}",
            "cases": CASES,
            "target": target,
            **({"scorers": scorers} if scorers else {}),
            "repeats": options.get("repeat", 3),
            "gate": {"tolerance": "auto"},
        }
        text = yaml.safe_dump(suite, sort_keys=False, allow_unicode=True, width=110)
        yield DEFAULT_PATH if number == 1 else f"fairdraw-{number}.yaml", text.encode()


def _write(out_dir: Path, files: dict[str, bytes]) -> list[Path]:
    if taken := [str(out_dir / name) for name in files if os.path.lexists(out_dir / name)]:
        raise Conflict(f"Nothing was written, because {', '.join(taken)} would be overwritten.")
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (out_dir / name).write_bytes(content)
    except OSError as error:
        raise BadInput(f"{out_dir}: cannot be written: {error.strerror}.") from None
    return [out_dir / name for name in files]


def _try_out(config: Config, out_dir: Path, name: str) -> None:
    """Nunjucks is not quite Jinja, so the surest way to find what differs is to render everything."""
    try:
        suite = load_suite(WorkingTree(out_dir), name)
        for case in suite.cases:
            render = renderer(case.fields)
            try:
                suite.target.request(render, case.fields)
                for scorer in (*suite.scorers, *case.scorers):
                    scorer.bind(render, case.fields)
            except ValueError as error:
                raise BadInput(f"{case.where}: {error}") from None
    except BadInput as error:
        config.leave(name, f"needs an edit before it runs: {str(error).rstrip('.')}")
