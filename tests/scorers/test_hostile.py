"""Long text built to make a scorer backtrack or recurse. Quadratic time would hit the tests' time limit."""

import pytest

from scorers.output import Output
from scorers.run import score_with
from tests.scorers.checks import Scripted, check

SIZE = 400_000
JUDGE = {"model": "lab/judge", "rubric": "Is right"}


@pytest.mark.parametrize(
    ("unit", "kind", "options", "expected"),
    [
        ("<think>", "contains", {"value": "x"}, 0),
        ("a<think>", "contains", {"value": "x"}, 0),
        ("`a <think> ", "contains", {"value": "x"}, 0),
        ("\u0301\u0316", "contains", {"value": "x"}, 0),
        ("answer is ", "numeric", {"value": 9}, 0),
        ("\\boxed{", "numeric", {"value": 9}, 0),
        ("1/", "numeric", {"value": 9}, 0),
        (",11", "token_f1", {"value": "b"}, 0),
        ("{'", "judge", JUDGE, None),
        ("a", "regex", {"value": "(a+)+b"}, 0),
        ("9", "numeric", {"value": 9}, 0),
        (",111", "numeric", {"value": 1}, 0),
        ("answer ", "choice", {"value": "A"}, 0),
        ("a.a@", "no_pii", {}, 1),
        ("1", "no_pii", {}, 1),
        ("I ", "no_refusal", {}, 1),
        ("[", "json_schema", {}, 0),
        ("`", "json_equals", {"value": 1}, 0),
        ("[a", "citations", {"corpus": "a"}, 0),
        ("[a]", "citations", {"corpus": "a"}, 0),
        ("a ", "token_f1", {"value": "b"}, 0),
        ("a", "edit_similarity", {"value": "b" * 100}, 0),
        ('{"', "judge", JUDGE, None),
        ('{"a":', "judge", JUDGE, None),
        ('{"score":1}', "judge", JUDGE, None),
    ],
)
async def test_repeated_text(unit, kind, options, expected):
    text = unit * (SIZE // len(unit))
    score = await score_with(check(kind, **options), Output(text), Scripted([text]))
    assert score.value == expected
    assert len(score.reason or "") < 300


async def test_a_schemas_pattern_does_not_backtrack():
    schema = check("json_schema", value={"pattern": "^(a+)+$"})
    score = await score_with(schema, Output(f'"{"a" * SIZE}!"'), Scripted([]))
    assert score.value == 0
    assert len(score.reason) < 300


async def test_a_schemas_alternatives_do_not_multiply_with_depth():
    nested = {"type": "array", "items": {"$ref": "#/$defs/node"}}
    node = {"anyOf": [nested, nested | {"minItems": 1}]}
    schema = check("json_schema", value={"$ref": "#/$defs/node", "$defs": {"node": node}})
    assert (await score_with(schema, Output("[" * 60 + "1" + "]" * 60), Scripted([]))).value == 0
