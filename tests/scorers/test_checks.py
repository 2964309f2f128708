"""What all scorers share: options, binding, identity, extraction and negation."""

import subprocess
import sys

import pytest

from runner.plan.keys import parts_of
from scorers.output import Output
from scorers.registry import check_from, scorer_classes, scorer_for
from scorers.run import score_now
from tests.scorers.checks import check, renderer, scored, value


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"type": "contians"}, "did you mean 'contains'"),
        ({"type": "zzz"}, "the types are equals"),
        ({"value": "x"}, "with a `type`"),
        ({"type": "contains"}, "value"),
        ({"type": "contains", "value": "x", "valeu": 1}, "valeu"),
        ({"type": "contains", "value": " "}, "is empty"),
        ({"type": "no_pii", "weight": 0}, "weight"),
        ({"type": "no_pii", "weight": float("inf")}, "weight"),
        ({"type": "no_pii", "extract": {}}, "extract"),
        ({"type": "no_pii", "extract": {"regex": "("}}, "RE2"),
        ({"type": "no_pii", "extract": {"regex": "{{ x }}"}}, "cannot be a template"),
        ({"type": "no_pii", "extract": {"json_path": "answer"}}, "not a JSON path"),
        ({"type": "no_pii", "extract": {"json_path": "$..a"}}, "not a JSON path"),
        ({"type": "judge", "model": "gpt", "rubric": "x"}, "model"),
        ({"type": "python", "function": "a:b", "snapshot": "x"}, "`snapshot` is not an option"),
        ({"type": "python", "function": "a:b", "case": {}}, "`case` is not an option"),
    ],
)
def test_a_bad_scorer_is_refused(spec, message):
    with pytest.raises(ValueError, match=message):
        scorer_for(spec)


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        *[("contains", empty, "is empty") for empty in ("", " \n", None, [], ["a", ""])],
        ("equals", "", "is empty"),
        ("regex", "", "is empty"),
        ("regex", "(?=a)", "RE2"),
        ("numeric", "none", "must be a number"),
        ("numeric", True, "must be a number"),
        ("numeric", [1, 2], "must be a number"),
        ("choice", "Paris", "one letter"),
        ("json_equals", "{oops", "not JSON"),
        ("json_schema", {"type": "strnig"}, "not a usable JSON Schema"),
        ("json_schema", True, "must be a JSON Schema"),
        ("token_f1", "?!", "no words"),
        ("edit_similarity", "x" * 20_001, "longer than"),
        ("retrieval_recall", "", "is empty"),
        ("tool_calls", "", "is empty"),
        ("tool_calls", [{"name": "a", "args": {}}], "name, arguments"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_an_unusable_check_is_refused_when_it_is_bound(kind, given, message):
    with pytest.raises(ValueError, match=f"`value` of the {kind} scorer .*{message}"):
        check(kind, {"x": given}, value="{{ x }}")


def test_identity_leaves_out_name_weight_and_defaults():
    spec = {"type": "contains", "value": "a", "name": "n", "weight": 3, "negate": False, "match": "all"}
    assert scorer_for(spec).identity() == {"type": "contains", "version": 2, "value": "a"}
    assert scorer_for(spec | {"negate": True}).identity()["negate"] is True
    assert scorer_for({"type": "length", "max": 0}).identity()["max"] == 0


def test_a_check_keeps_its_name_and_weight_and_leaves_the_scorer_unbound():
    scorer = scorer_for({"type": "equals", "value": "{{ a }}", "name": "n", "weight": 3})
    bound = scorer.bind(renderer({"a": "x"}), {"a": "x"})
    assert (bound.name, bound.weight, bound.value, scorer.value) == ("n", 3, "x", "{{ a }}")


def test_a_constant_scorer_is_its_own_check():
    scorer = scorer_for({"type": "citations", "corpus": [{"id": "a", "text": "{{ braces }}"}]})
    assert scorer.bind(renderer({}), {"question": "q"}) is scorer


def test_a_check_from_another_release_is_refused():
    with pytest.raises(ValueError, match="version 99"):
        check_from({"type": "no_pii", "version": 99})


def test_template_syntax_in_a_case_stays_text():
    text = "{{7*7}} {# {% x %}"
    assert value(text, "equals", {"a": text}, value="{{ a }}") == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>Paris</think>Lyon", 0),
        ("<think>Lyon</think>Paris", 1),
        ("<think>Paris, cut off", 0),
        ("Paris?</think>Lyon", 0),
        ("<think>a</think>Paris<think>b</think>", 1),
    ],
)
def test_thinking_is_not_scored(text, expected):
    output = Output(text)
    assert value(output, "contains", value="Paris") == expected
    assert output.text == text


@pytest.mark.parametrize(
    ("text", "extract", "part"),
    [
        ("Answer: Zürich.", {"regex": r"Answer: (\pL+)"}, "Zürich"),
        ("a 12 b 34", {"regex": r"\d+"}, "12"),
        ('{"a": [{"b": "x"}]}', {"json_path": "$.a[0].b"}, "x"),
        ('Here:\n```json\n{"ok": true}\n```\nDone', {"json_path": "$.ok"}, "true"),
        ('{"a": [{"id": 1}, {}, {"id": 2}]}', {"json_path": "$.a[*].id"}, "[1,2]"),
        ('{"a b": "[1]"}', {"json_path": "$['a b']"}, "[1]"),
        ("[1, 2]", {"json_path": "$[-1]"}, "2"),
        ('"text"', {"json_path": "$"}, "text"),
    ],
)
def test_extraction(text, extract, part):
    assert value(text, "equals", value=part, extract=extract) == 1


@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize(
    "text", ["prose", '{"b": 1}', "[" * 500 + "]" * 500], ids=["prose", "no key", "deep"]
)
def test_nothing_to_extract_fails_even_when_negated(text, negate):
    assert value(text, "contains", value="x", extract={"json_path": "$.a"}, negate=negate) == 0


def test_negation():
    assert value("a", "contains", value="b", negate=True) == 1
    assert value("a b c", "token_f1", value="a", negate=True) == 0.5
    assert scored("a", "contains", value="a", negate=True).reason == "negated: the contains check holds"


def test_a_scorer_that_raises_leaves_the_output_unscored():
    score = score_now(check("tool_exists", value="a"), Output("", tool_calls=[{}]))
    assert score.value is None
    assert "KeyError" in score.reason


def test_every_scorer_has_a_schema_under_its_own_type(request):
    schemas = [scorer.model_json_schema()["properties"] for scorer in scorer_classes()]
    kinds = [schema["type"]["const"] for schema in schemas]
    assert len(kinds) == len(set(kinds)) == 24
    assert not any("snapshot" in schema for schema in schemas)
    manual = (request.config.rootpath / "docs/scorers.md").read_text()
    assert [kind for kind in kinds if f"| `{kind}` |" not in manual] == []


def test_heavy_libraries_load_only_when_used():
    code = (
        "import sys, scorers.registry as r; r.scorer_classes();"
        "print({'re2', 'rapidfuzz', 'jsonschema_rs', 'jsonpath'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_mended_scorer_scores_again_and_is_the_same_instrument(monkeypatch):
    scorer = scorer_for({"type": "no_pii"})
    before = parts_of([scorer], ()), scorer.identity()
    monkeypatch.setattr(type(scorer), "version", scorer.version + 1)
    assert parts_of([scorer], ()) == before[0] and scorer.identity() != before[1]
