import pytest

from tests.support.calling import ask, calling
from workers.providers.protocols import schema_note
from workers.providers.settings import resolve_providers

USUAL = resolve_providers({}, {})
TEXT = {"type": "string"}


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def link(name):
    return {"$ref": f"#/$defs/{name}"}


@pytest.mark.parametrize(
    ("schema", "openai", "anthropic"),
    [
        (closed(a=TEXT, b={"anyOf": [closed(c=TEXT), {"type": "null"}]}), None, None),
        (closed(**{"not": TEXT, "minimum": {"type": "string", "enum": ["oneOf"]}}), None, None),
        (closed(a=link("x"), b=link("xy")) | {"$defs": {"x": TEXT, "xy": closed(c=link("x"))}}, None, None),
        (closed(a=TEXT) | {"required": []}, "does not list `a`", None),
        (
            closed(a={"type": "array", "items": {"type": ["object", "null"]}}),
            "a/items lacks",
            "a/items lacks",
        ),
        ({"type": "array", "items": TEXT}, "top level", None),
        (closed(a={"type": "array"}), "lacks `items`", None),
        (closed(a={}), "lacks `type`", None),
        (closed(a=TEXT | {"format": "uri"}), "`format: uri`", None),
        (closed(a={"oneOf": [TEXT]}), "`oneOf`", "#/properties/a has `oneOf`"),
        (closed(a={"type": "number", "minimum": 0}), None, "`minimum`"),
        (closed(a={"type": "array", "items": TEXT, "minItems": 2}), None, "`minItems` above 1"),
        (closed(a={"anyOf": [{"$ref": "#"}, TEXT]}), None, "# refers to itself"),
        (
            closed(a=link("x")) | {"$defs": {"x": closed(b=link("y")), "y": closed(c=link("x"))}},
            None,
            "itself",
        ),
        ({"type": "object", "properties": 5, "required": 5, "anyOf": 5}, "top level", "`anyOf` beside"),
    ],
)
def test_a_schema_that_is_not_enforced_or_is_refused_is_explained(schema, openai, anthropic):
    for model, expected in (("openai/small", openai), ("anthropic/small", anthropic)):
        note = schema_note(USUAL, model, {"schema": schema})
        assert expected in note if expected else note is None


@pytest.mark.parametrize("protocol", ["openai", "responses"])
async def test_a_schema_is_strict_only_if_it_qualifies(fake, protocol):
    async with calling(fake, protocol=protocol) as caller:
        for schema in (closed(a=TEXT), closed(a=TEXT) | {"required": []}):
            await caller.chat("lab/small", ask(schema=schema))
    assert ["'strict': True" in str(call.body) for call in fake.requests] == [True, False]
