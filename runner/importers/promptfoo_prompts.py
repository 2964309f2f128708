"""promptfoo's prompts as the `prompt` of a target."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from runner.errors import BadInput
from runner.importers.promptfoo_config import (
    FILE,
    PLAIN_NAME,
    Config,
    NotCarried,
    read_bytes,
    read_file,
    strings_in,
)
from runner.importers.promptfoo_tests import ImportedTest
from runner.suites.documents import as_words, open_text
from runner.suites.templates import TemplateProblem, renderer

_PATH = re.compile(r"[^\s{}]+\.(txt|md|j2|jsonl?|csv|ya?ml|py|[cm]?[jt]s|sh|rb)(:\w+)?")
# Uses in which promptfoo takes a missing variable for an empty one.
_OPTIONAL = re.compile(r"\{\{-?\s*(\w+)\s*-?\}\}|\{%-?\s*(?:(?:el)?if(?: not)?|for [\w, ]+ in) (\w+)\s*-?%\}")


@dataclass(slots=True)
class ImportedPrompt:
    labels: list[str]
    template: Any  # text, or a list of messages
    file: Path | None = None  # where all of it stands, as fairdraw would read it


def read_prompts(config: Config, given: Any, where: str) -> Iterator[ImportedPrompt]:
    labels = []
    if isinstance(given, dict):
        config.leave_others(where, given, ("id", "raw", "label"))
        labels = [str(given[key]) for key in ("label", "id") if given.get(key)]
        given = given.get("raw") or given.get("id")
    if not isinstance(given, str):
        yield ImportedPrompt(labels, as_words(given))
    elif re.match(r"(?!file)\w+://|exec:", given):
        raise NotCarried("a prompt from another service or program has no equivalent")
    elif given.startswith(FILE) or _PATH.fullmatch(given):
        for path in config.files(given):
            yield from _prompts_in_file(config, path, labels or [given.removeprefix(FILE)])
    else:
        yield ImportedPrompt(labels or [given], _messages_or_text(given))


def _prompts_in_file(config: Config, path: Path, labels: list[str]) -> list[ImportedPrompt]:
    if path.suffix == ".csv":
        raise NotCarried(f"{path.name}: a table of prompts has no equivalent")
    if path.suffix in (".json", ".yaml", ".yml"):
        with suppress(NotCarried):  # It may become JSON only once it is filled in.
            written = read_file(path)
            if isinstance(messages := config.followed(written), list | str):
                return [ImportedPrompt(labels, messages, path if messages == written else None)]
    try:
        text = open_text(read_bytes(path), str(path)).read()
    except BadInput as error:
        raise NotCarried(str(error)) from None
    separator = {".txt": r"(?m)^[ \t]*---[ \t]*$", ".jsonl": "\n"}.get(path.suffix)
    parts = [part.strip() for part in re.split(separator, text) if part.strip()] if separator else [text]
    templates = list(map(_messages_or_text, parts))
    is_whole = templates in ([text], [text.strip()]) and path.suffix not in (".json", ".yaml", ".yml")
    return [ImportedPrompt(labels, template, path if is_whole else None) for template in templates]


def _messages_or_text(prompt: str) -> Any:
    with suppress(orjson.JSONDecodeError):
        if isinstance(messages := orjson.loads(prompt), list):
            return messages
    return prompt


def fill_gaps(templates: Any, tests: list[ImportedTest]) -> None:
    """Give each test the variables that it lacks, as empty text. fairdraw would refuse the case."""
    text = "\n".join(strings_in(templates))
    names = {printed or tested for printed, tested in _OPTIONAL.findall(text)}
    for name in sorted(names - {"_conversation", "true", "false"}):
        if not re.search(
            rf"\b(for|set) [\w, ]*\b{name}\b(?=[\w, ]*( in |=))|\b{name}\s*\|\s*d(efault)?\b", text
        ):
            for test in tests:
                if test.fields.get(name) is None:
                    test.fields[name] = ""


def prompt_option(config: Config, prompt: ImportedPrompt, tests: list[ImportedTest], where: str) -> Any:
    """promptfoo renders a prompt, and then reads it as messages if it looks like a list of them."""
    for name in {name for text in strings_in(prompt.template) for name in PLAIN_NAME.findall(text)}:
        if any(isinstance(test.fields.get(name), list | dict) for test in tests):
            config.notes.add(where, f"{name!r} is sent as JSON, and not as JavaScript prints it")
    readers = (
        {_reader_of(prompt.template, test) for test in tests} if isinstance(prompt.template, str) else {None}
    )
    if len(readers) > 1:
        config.not_carried.add(where, "it is a list of messages for only some tests, and is sent as text")
    elif reader := readers.pop():
        return f"{{% filter {reader} %}}{prompt.template}{{% endfilter %}}"
    # Where it can, the suite points at the file, so that later edits to it are what gets measured.
    if prompt.file and not (path := config.relative(prompt.file)).startswith("../"):
        return {"file": path}
    return prompt.template


def _reader_of(template: str, test: ImportedTest) -> str | None:
    try:
        text = renderer(test.fields)(template)
    except TemplateProblem:
        text = template
    if not isinstance(text, str):
        return None
    return (
        "fromyaml"
        if text.lstrip().startswith("- role:")
        else "fromjson"
        if re.match(r"\s*\[\s*\{", text)
        else None
    )
