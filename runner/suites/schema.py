"""The suite file's JSON Schema, for editors. Run this module to print it."""

import json
from collections.abc import Iterable
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from runner.suites.suite import SuiteFile
from runner.views.base import Severity
from scorers.registry import scorer_classes
from workers.targets.registry import TARGETS

_FILE = {
    "description": "The content of a file: data if it is JSON or YAML, else text.",
    "type": "object",
    "properties": {"file": {"type": "string"}},
    "required": ["file"],
    "additionalProperties": False,
}


def suite_schema() -> dict[str, Any]:
    scorers = scorer_classes()
    models: list[type[BaseModel]] = [SuiteFile, *TARGETS, *scorers]
    definitions = models_json_schema([(model, "validation") for model in models])[1]["$defs"]
    suite = definitions.pop("SuiteFile")
    for name, definition in definitions.items():
        options = definition.get("properties", {})
        for option in options.keys() - {"type"} if not name.startswith("Gate") else ():
            options[option] = _or_file(options[option])
    definitions |= {
        "File": _FILE,
        "Scorer": _one_of(scorers),
        "Scorers": {"anyOf": [{"type": "array", "items": _ref("Scorer")}, _ref("Scorer")]},
        "Case": {
            "type": "object",
            "properties": {
                "id": {"type": ["string", "number"]},
                "tags": {"type": ["array", "string"]},
                "severity": {"enum": list(get_args(Severity))},
                "scorers": _ref("Scorers"),
            },
        },
    }
    path = {"type": "string"}
    keys = suite["properties"]
    keys["cases"]["anyOf"] = [path, {"type": "array", "items": {"anyOf": [path, _ref("Case")]}}]
    keys["target"] |= _one_of(TARGETS)
    keys["scorers"] |= _ref("Scorers")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **suite,
        "title": "fairdraw suite",
        "description": "Cases, a target, scorers and a gate.",
        "$defs": definitions,
    }


def _ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}


def _one_of(models: Iterable[type[BaseModel]]) -> dict[str, Any]:
    return {"anyOf": [*(_ref(model.__name__) for model in models), _ref("File")]}


def _or_file(option: dict[str, Any]) -> dict[str, Any]:
    """Only an option that takes text or data can come from a file."""
    option.pop("title", None)
    kinds = {choice.get("type") for choice in option.get("anyOf", [option])}
    if "enum" in option or kinds.isdisjoint({"string", "array", "object"}):
        return option
    notes: dict[str, Any] = {key: option.pop(key) for key in ("description", "default") if key in option}
    return {**notes, "anyOf": [*option.get("anyOf", [option]), _ref("File")]}


if __name__ == "__main__":
    print(json.dumps(suite_schema(), indent=1))
