"""Which JSON Schemas a provider can hold a model's output to."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from scorers.options import listed

Schema = dict[str, Any]

_NOTES = {"$schema", "$defs", "definitions", "title", "description"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_NUMBER_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
# Only what OpenAI lists, since it answers 400 to a strict schema that it cannot enforce.
_STRICT = {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"}
_STRICT |= {"$ref", "pattern", "format", "minItems", "maxItems", *_NUMBER_BOUNDS, *_NOTES}
_NOT_ANTHROPIC = {"oneOf", "not", "minLength", "maxLength", "maxItems", "uniqueItems", *_NUMBER_BOUNDS}
_OPEN = "lacks `additionalProperties: false`"


def why_not_strict(schema: Schema) -> str | None:
    """The first thing that keeps OpenAI's protocols from enforcing the schema."""
    if schema.get("type") != "object" or "anyOf" in schema:
        return "its top level is not of `type: object`"
    for place, part in _parts(schema):
        if unknown := part.keys() - ({"$ref"} if "$ref" in part else _STRICT):
            return f"{place} has `{min(unknown)}`"
        if part.keys().isdisjoint(("type", "anyOf", "$ref")):
            return f"{place} lacks `type`"
        if part.get("format", "date") not in _FORMATS:
            return f"{place} has `format: {part['format']}`"
        if _is(part, "array") and not isinstance(part.get("items"), dict):
            return f"{place} lacks `items`"
        if _is_open(part):
            return f"{place} {_OPEN}"
        if optional := _named(part, "properties").keys() - map(str, listed(part.get("required"))):
            return f"{place} does not list `{min(optional)}` under `required`"
    return None


def why_not_anthropic(schema: Schema) -> str | None:
    """The first thing for which Anthropic refuses the schema."""
    parts = dict(_parts(schema))
    for place, part in parts.items():
        if refused := part.keys() & _NOT_ANTHROPIC:
            return f"{place} has `{min(refused)}`"
        if part.get("minItems", 0) not in (0, 1):
            return f"{place} has a `minItems` above 1"
        if "anyOf" in part and (beside := part.keys() & {"type", "properties"}):
            return f"{place} has `anyOf` beside `{min(beside)}`"
        if _is_open(part):
            return f"{place} {_OPEN}"
    links = {place: str(part["$ref"]) for place, part in parts.items() if "$ref" in part}
    if outside := [link for link in links.values() if not link.startswith("#")]:
        return f"it refers to {outside[0]}, outside itself"
    reached = {
        link: [onward for place, onward in links.items() if f"{place}/".startswith(f"{link}/")]
        for link in set(links.values())
    }
    try:
        TopologicalSorter(reached).prepare()
    except CycleError as cycle:
        return f"{cycle.args[1][0]} refers to itself"
    return None


def _parts(schema: Any, place: str = "#") -> Iterator[tuple[str, Schema]]:
    """The schema and all those inside it, each with its JSON Pointer."""
    if not isinstance(schema, dict):
        return
    yield place, schema
    yield from _parts(schema.get("items"), f"{place}/items")
    for keyword in ("properties", "$defs", "definitions"):
        for name, part in _named(schema, keyword).items():
            yield from _parts(part, f"{place}/{keyword}/{name}")
    for keyword in ("anyOf", "allOf"):
        for index, part in enumerate(listed(schema.get(keyword))):
            yield from _parts(part, f"{place}/{keyword}/{index}")


def _named(schema: Schema, keyword: str) -> Schema:
    return found if isinstance(found := schema.get(keyword), dict) else {}


def _is(schema: Schema, kind: str) -> bool:
    return kind in listed(schema.get("type"))


def _is_open(schema: Schema) -> bool:
    return _is(schema, "object") and schema.get("additionalProperties") is not False
