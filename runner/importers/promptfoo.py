"""Importing a promptfoo configuration: one suite for each pair of prompt and provider."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files as package_files
from itertools import product
from pathlib import Path
from typing import Any

import orjson
import yaml

from runner.errors import BadInput, Conflict
from runner.git.trees import WorkingTree
from runner.importers.promptfoo_config import (
    ADAPTER,
    FILE,
    Config,
    NotCarried,
    listed,
    only_names_fields,
    read_file,
)
from runner.importers.promptfoo_prompts import ImportedPrompt, fill_gaps, prompt_option, read_prompts
from runner.importers.promptfoo_providers import ImportedProvider, read_provider
from runner.importers.promptfoo_tests import ConfigTests, ImportedTest, cases_of
from runner.suites.load import load_suite
from runner.suites.templates import renderer
from runner.views.base import DEFAULT_SUITE

SETTINGS = "fairdraw-settings.toml"
_KEYS = """description prompts providers targets tests scenarios defaultTest evaluateOptions
    commandLineOptions assertionTemplates $schema""".split()  # noqa: SIM905
_NO_MODEL = "provider/model"
_JUDGE = "openai/gpt-5.4-mini"
_MOST_COMPARED = 20


@dataclass(frozen=True, slots=True)
class Imported:
    files: list[Path]
    not_carried: list[str]
    notes: list[str]
    commands: list[str]  # to run next


def import_promptfoo(config_path: Path, out_dir: Path) -> Imported:
    """Write the suites and their cases. Given a CSV file of tests, write the cases alone."""
    config = Config(config_path, out_dir)
    only_tests = config_path.suffix.lower() == ".csv"
    try:
        document = {"tests": config_path.name} if only_tests else read_file(config_path)
    except NotCarried as reason:
        raise BadInput(str(reason)) from None
    if not isinstance(document, dict) or not document.keys() & {"prompts", "tests", "scenarios", "redteam"}:
        raise BadInput(
            f"{config_path}: not a promptfoo configuration in YAML or JSON, with prompts and tests."
        )
    config.leave_others(config_path.name, document, _KEYS)
    tests = ConfigTests(config, document).tests()
    if not tests:
        raise BadInput("\n".join([f"{config_path}: no test could be imported.", *config.not_carried.lines()]))
    tables: dict[bytes, str] = {}
    if only_tests:
        suites = {}
        name = _case_file(config, tables, *cases_of(config, tests, ImportedProvider(""), _JUDGE))
        config.not_carried.add(
            name, "a table has no prompt or model; run `fairdraw init`, and name this as `cases`"
        )
    else:
        suites = dict(_suites(config, document, tests, tables))
    texts = {
        name: yaml.dump(suite, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
        for name, suite in suites.items()
    }
    files = {name: text.encode() for name, text in (texts | _support_files(config)).items()}
    written = _write(out_dir, files | {name: rows for rows, name in tables.items()})
    for name in suites:
        _try_out(config, name)
    return Imported(written, config.not_carried.lines(), config.notes.lines(), _commands(config, suites))


class _Dumper(yaml.SafeDumper):
    """Quotes text that YAML 1.2 would read as a number, such as 1e3, and keeps lines as lines."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else "'" if data[:1] in "+-.0123456789" else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def _providers(config: Config, document: dict[str, Any]) -> list[ImportedProvider]:
    providers = []
    for number, given in enumerate(listed(document.get("providers") or document.get("targets")), 1):
        try:
            providers += [
                read_provider(config, each, f"providers[{number}]") for each in _opened(config, given)
            ]
        except NotCarried as reason:
            config.not_carried.add(f"providers[{number}]", reason)
    if not providers:
        config.not_carried.add(DEFAULT_SUITE, "the target is incomplete; fill in its model")
    return providers or [ImportedProvider("", target={"model": _NO_MODEL})]


def _opened(config: Config, provider: Any) -> list[Any]:
    is_file = isinstance(provider, str) and re.fullmatch(r"\S+\.(ya?ml|json)", provider)
    return listed(config.opened(FILE + provider.removeprefix(FILE))) if is_file else [provider]


def _prompts(config: Config, document: dict[str, Any]) -> list[ImportedPrompt]:
    given = document.get("prompts") or "{{prompt}}"
    entries = (
        [{"raw": raw, "label": label} for raw, label in given.items()] if isinstance(given, dict) else given
    )
    prompts: list[ImportedPrompt] = []
    for number, entry in enumerate(listed(entries), 1):
        try:
            prompts += read_prompts(config, entry, f"prompts[{number}]")
        except NotCarried as reason:
            config.not_carried.add(f"prompts[{number}]", reason)
    if not prompts:
        config.not_carried.add(DEFAULT_SUITE, "the target is incomplete; fill in its prompt")
    return prompts or [ImportedPrompt([], "{{ your_prompt | trim }}")]


def _suites(
    config: Config, document: dict[str, Any], tests: list[ImportedTest], tables: dict[bytes, str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    providers, prompts = _providers(config, document), _prompts(config, document)
    fill_gaps([prompt.template for prompt in prompts], tests)
    judge = next((each.target["model"] for each in providers if each.id and each.target), _JUDGE)
    repeats = 3
    for key in ("evaluateOptions", "commandLineOptions"):
        if isinstance(options := document.get(key), dict):
            config.leave_others(key, options, ("repeat",))
            repeats = options.get("repeat", repeats)
    title = " ".join(str(document.get("description") or "imported").split())[:100]
    count = 0
    for (number, prompt), provider in product(enumerate(prompts, 1), providers):
        where, names = f"prompt {number}", [provider.id, provider.label]
        own = [
            test for test in tests if _allows(test.prompts, prompt.labels) and _allows(test.providers, names)
        ]
        if not (own and _allows(provider.prompts, prompt.labels)):
            continue
        if not provider.code:
            target = {"model": "", "prompt": prompt_option(config, prompt, own, where)} | provider.target
        elif only_names_fields(prompt.template):
            target = {"python": config.function("provider", *provider.code, prompt.template)}
        else:
            config.not_carried.add(where, "for a provider that is code, a prompt can only name variables")
            continue
        rows, scorers = cases_of(config, own, provider, judge)
        cases = _case_file(config, tables, rows, scorers)
        variant = [where] * (len(prompts) > 1) + [(provider.label or provider.id)[:60]] * (len(providers) > 1)
        suite: dict[str, Any] = {"name": ", ".join([title, *variant]), "cases": cases, "target": target}
        suite |= {"scorers": scorers} if scorers else {}
        count += 1
        yield (
            _numbered("fairdraw", count, "yaml"),
            suite | {"repeats": repeats, "gate": {"tolerance": "auto"}},
        )
    if not count:
        raise BadInput(
            "\n".join([f"{config.path}: no test is left for any provider.", *config.not_carried.lines()])
        )


def _allows(references: Any, names: list[str]) -> bool:
    """A reference is a whole name, a group before a colon, or a prefix before `*`."""
    return references is None or any(
        name == reference or name.startswith(reference[:-1] if reference.endswith("*") else f"{reference}:")
        for reference in map(str, listed(references))
        for name in names
    )


def _numbered(stem: str, number: int, suffix: str) -> str:
    return f"{stem}.{suffix}" if number == 1 else f"{stem}-{number}.{suffix}"


def _case_file(
    config: Config, tables: dict[bytes, str], rows: list[dict[str, Any]], shared: list[dict[str, Any]]
) -> str:
    """The name of the file that holds these rows, which suites with the same cases share."""

    def add(stem: str, rows: list[dict[str, Any]]) -> str:
        number = 1 + sum(name.startswith(stem) for name in tables.values())
        content = b"".join(orjson.dumps(row) + b"\n" for row in rows)
        return tables.setdefault(content, _numbered(stem, number, "jsonl"))

    scored = rows if shared else [row for row in rows if row.get("scorers")]
    name = add("fairdraw-cases", scored or rows)
    if not scored:
        config.not_carried.add(name, "no test is left with an assertion; add `scorers` to the suite")
    elif len(scored) < len(rows):
        bare = add("fairdraw-unscored", [row for row in rows if not row.get("scorers")])
        config.not_carried.add(
            bare, "these tests have no assertion left; give them scorers, then list this file"
        )
    return name


def _support_files(config: Config) -> dict[str, str]:
    files = {}
    if config.functions:
        source = (package_files("runner.importers") / "promptfoo_adapter.py").read_text("utf-8")
        made = "".join(f"{name} = {call}\n" for call, name in config.functions.items())
        files[f"{ADAPTER}.py"] = f"{source}\n\n{made}"
        config.notes.add(f"{ADAPTER}.py", "on a service, this code needs `run_code` in the settings")
    if config.providers:
        files[SETTINGS] = "\n".join(
            f"[providers.{name}]\n"
            + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
            for name, table in config.providers.items()
        )
        config.notes.add(SETTINGS, "it has the providers' addresses; check them, and name it with --config")
    return files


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


def _try_out(config: Config, name: str) -> None:
    """Nunjucks is not quite Jinja, so the surest way to find what differs is to render everything."""
    try:
        suite = load_suite(WorkingTree(config.out_dir), name)
        for case in suite.cases:
            render = renderer(case.fields)
            try:
                suite.target.request(render, case.fields)
                for scorer in (*suite.scorers, *case.scorers):
                    scorer.bind(render, case.fields)
            except ValueError as error:
                raise BadInput(f"{case.where}: {error}") from None
    except BadInput as error:
        config.not_carried.add(name, f"needs an edit before it runs: {error}")


def _commands(config: Config, suites: dict[str, dict[str, Any]]) -> list[str]:
    """Suites with the same cases and scorers are compared side by side, as promptfoo shows them."""
    groups: dict[str, list[str]] = {}
    for name, suite in suites.items():
        groups.setdefault(repr([suite["cases"], suite.get("scorers")]), []).append(name)
    settings = ["--config", str(config.out_dir / SETTINGS)] if config.providers else []
    commands = []
    for names in groups.values():
        for start in range(0, len(names), _MOST_COMPARED):
            some = names[start : start + _MOST_COMPARED]
            options = [word for name in some for word in ("--suite", str(config.out_dir / name))]
            commands.append(
                shlex.join(["fairdraw", "compare" if len(some) > 1 else "run", *options, *settings])
            )
    return commands
