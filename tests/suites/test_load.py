import json
import re
from datetime import date
from pathlib import Path

import jsonschema_rs
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.errors import BadInput
from runner.git.repository import Repository
from runner.git.trees import WorkingTree
from runner.suites.load import load_suite
from runner.suites.quarantine import quarantine_history
from runner.suites.schema import suite_schema
from runner.suites.suite import SuiteMissing
from runner.suites.templates import renderer
from tests.support.repos import ScratchRepo, write_files

PARTS = {
    "cases": "[{id: a, q: one}, {id: 2, q: two}]",
    "target": '{model: lab/small, prompt: "{{ q }}"}',
    "scorers": "[{type: contains, value: x}]",
}
FULL = """\
name: support
cases: [cases/**/*.jsonl, cases/a.jsonl, {id: c, q: inline}]
target:
  model: lab/small
  system: {file: ../prompts/system.md}
  prompt: "{{ q }}"
  params: {temperature: 0.70, logprobs: True}
scorers:
  - {type: contains, value: [No, 01234, 1.10], weight: 0.50}
  - {type: json_schema, value: {file: schema.yaml}}
  - {type: contains, value: x}
repeats: 5
gate: {threshold: 0.80, tolerance: auto, baseline: v*}
budget_usd: 5
quarantine: quarantine.yaml
"""


def entry(case, review_by="2030-01-31"):
    return f"- {{case: {case}, owner: Ada, reason: Flips, review_by: {review_by}}}\n"


def load(folder, files=None, **parts):
    text = "".join(f"{key}: {value}\n" for key, value in (PARTS | parts).items() if value)
    write_files(folder, {"fairdraw.yaml": text, **(files or {})})
    return load_suite(WorkingTree(folder))


def test_a_full_suite_at_a_commit(tmp_path):
    repo = ScratchRepo(tmp_path)
    own = {
        "evals/suite.yaml": FULL,
        "evals/cases/a.jsonl": '{"id": "a", "q": "1", "scorers": [{"type": "contains", "value": "y"}]}',
        "evals/cases/more/b.jsonl": '{"id": "b", "q": "2"}',
        "evals/schema.yaml": "{type: number, maximum: 1.50}",
        "evals/quarantine.yaml": entry("b"),
    }
    sha = repo.commit(own | {"prompts/system.md": "\ufeffBe brief.\r\n", "evals/cases/.old/c.jsonl": "?"})
    working = load_suite(WorkingTree(tmp_path), "evals/suite.yaml")
    repo.write({"prompts/system.md": "Not committed"})
    suite = load_suite(Repository.local(tmp_path).tree(sha), "./evals/suite.yaml")
    assert suite == working
    assert (suite.name, suite.path, suite.repeats, suite.budget_usd) == ("support", "evals/suite.yaml", 5, 5)
    assert suite.gate.model_dump() == {
        "threshold": 0.8,
        "tolerance": "auto",
        "max_repeats": 24,
        "baseline": "v*",
        "rules": None,
    }
    assert (suite.target.system, suite.target.params) == (
        "Be brief.\n",
        {"temperature": 0.7, "logprobs": True},
    )
    assert [(scorer.name, scorer.weight, scorer.value) for scorer in suite.scorers] == [
        ("contains", 0.5, ["No", "01234", "1.10"]),
        ("json_schema", 1, {"type": "number", "maximum": 1.5}),
        ("contains-2", 1, "x"),
    ]
    assert [case.id for case in suite.cases] == ["a", "b", "c"]
    assert suite.cases[0].scorers[0].name == "contains-3"
    assert [(held.case, held.review_by) for held in suite.quarantine] == [("b", date(2030, 1, 31))]
    assert suite.own_files == set(own)


def test_zeros_are_honoured(tmp_path):
    target = "{model: a/b, prompt: x, params: {temperature: 0}}"
    suite = load(tmp_path, target=target, gate="{threshold: 0}", budget_usd="0")
    assert (suite.gate.threshold, suite.budget_usd, suite.target.params) == (0, 0, {"temperature": 0})


def test_commands_and_headers_are_text_and_bodies_are_data(tmp_path):
    assert load(tmp_path, target="{command: [run, 5, 1.10, true]}").target.command == [
        "run",
        "5",
        "1.10",
        "true",
    ]
    target = "{http: {url: 'http://app.test/', headers: {X-Version: 1.10}, body: {top_p: 0.90, zip: 01234}}}"
    http = load(tmp_path, target=target).target.http
    assert (http.headers, http.body) == ({"X-Version": "1.10"}, {"top_p": 0.9, "zip": "01234"})


def test_the_encoding_setting(tmp_path):
    suite = load(tmp_path, {"a.csv": "q\nOù\n".encode("cp1252")}, cases="a.csv", encoding="cp1252")
    assert suite.cases[0].fields == {"q": "Où"}


def test_openai_evals_samples_work_as_they_are(tmp_path):
    row = {"input": [{"role": "user", "content": "{{7*7}}"}], "ideal": ["Yes", "Ja"]}
    target, scorers = '{model: a/b, prompt: "{{ input }}"}', '[{type: equals, value: "{{ ideal }}"}]'
    suite = load(tmp_path, {"a.jsonl": json.dumps(row)}, cases="a.jsonl", target=target, scorers=scorers)
    assert suite.target.request(renderer(row), suite.cases[0].fields)["messages"] == row["input"]
    assert suite.scorers[0].bind(renderer(row), row).value == ["Yes", "Ja"]


def test_files_that_the_target_shares_with_a_scorer_stay_sources(tmp_path):
    files = {"bot.py": "", "checks.py": "", "docs.json": '["d1"]'}
    scorers = """[{type: python, function: "bot:score"}, {type: python, function: "checks:score"},
      {type: citations, corpus: {file: docs.json}}]"""
    suite = load(tmp_path, files, target='{python: "bot:answer"}', scorers=scorers)
    assert suite.own_files == {"fairdraw.yaml", "checks.py"}


def test_a_missing_suite(tmp_path):
    with pytest.raises(SuiteMissing, match=r"fairdraw\.yaml"):
        load_suite(WorkingTree(tmp_path))


REFUSED = [
    ({"repeets": "3"}, "fairdraw.yaml, line 4: repeets: unknown key (did you mean 'repeats'?)"),
    ({"gate": "\n  treshold: 0.8"}, "line 5: gate.treshold: unknown key (did you mean 'threshold'?)"),
    ({"gate": "{threshold: 80}"}, "gate.threshold: should be less than or equal to 1"),
    ({"gate": "{tolerance: 0}"}, "gate.tolerance: should be greater than 0, or should be 'auto'"),
    ({"gate": "{max_repeats: 101}"}, "gate.max_repeats"),
    ({"repeats": "0"}, "line 4: repeats"),
    ({"repeats": "101"}, "less than or equal to 100"),
    ({"budget_usd": "$5"}, "without quotes or units"),
    ({"encoding": "rot13"}, "not a known encoding"),
    ({"cases": "[]"}, "line 1: cases: the suite has no cases"),
    ({"cases": "evals/*.csv"}, "line 1: cases: no file matches 'evals/*.csv'"),
    ({"cases": "../cases.csv"}, "leads outside"),
    ({"target": ""}, "target: this key is required"),
    ({"target": "{model: a/b, prompt: x, base_url: y}"}, "line 2: target.base_url: unknown key"),
    ({"target": "\n  model: a/b\n  prompt: {{ q }}"}, "line 4: a key must be text; put a template in quotes"),
    ({"target": "{model: a/b, prompt: {file: no.md}}"}, "line 2: target.prompt: no.md: no such file"),
    ({"scorers": ""}, "fairdraw.yaml, line 1: the case has no scorer"),
    ({"scorers": "[{type: contains, value: x, weight: 0}]"}, "line 3: scorers[1].weight"),
    (
        {"scorers": "\n- {type: no_pii, name: a}\n- {type: no_pii, name: a}"},
        "line 5: scorers[2].name: 'a' is taken",
    ),
    ({"quarantine": "no.yaml"}, "line 4: quarantine: there is no file 'no.yaml'"),
]


@pytest.mark.parametrize(("parts", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_refusals_name_the_line_and_the_field(tmp_path, parts, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(tmp_path, **parts)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (
            {"target": "\n  model: a/b\n  prompt: |\n    {{ q }}\n    {{ typo }}"},
            "yaml, line 6: target.prompt: the",
        ),
        ({"target": "{model: a/b, prompt: x, system: {file: p.md}}"}, "p.md, line 3: No filter named 'uper'"),
        (
            {"scorers": "\n- {type: no_pii}\n- {type: equals, value: '{{ a }}'}"},
            "line 5: scorers[2].value: the",
        ),
    ],
)
def test_a_templates_typo_is_reported_at_its_own_line(tmp_path, parts, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(tmp_path, {"p.md": "Be brief.\n\n{{ q | uper }}\n"}, **parts)


def test_a_field_that_only_some_cases_lack_is_not_the_templates_fault(tmp_path):
    assert len(load(tmp_path, cases="[{other: 1}, {q: 2}]").cases) == 2


def test_one_file_cannot_be_inlined_without_bound(tmp_path):
    scorers = "[{type: contains, value: [" + "{file: big.txt}, " * 40 + "]}]"
    with pytest.raises(BadInput, match="add up to more than 32 MB"):
        load(tmp_path, {"big.txt": "x" * 2**20}, scorers=scorers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (entry("a") + entry(2), "every case is quarantined"),
        (entry("a") + entry("z"), "q.yaml, line 2: case: the suite has no case with the id 'z'"),
        (entry("a") * 2, "listed twice"),
        (entry("a", "01/02/2030"), "review_by: '01/02/2030' is not a date in the form"),
        (entry("a").replace("owner: Ada,", ""), "q.yaml, line 1: owner: this key is required"),
        (entry("a").replace("Flips", ""), "reason: is empty"),
        ("case: a", "should be a list"),
    ],
)
def test_refused_quarantine_files(tmp_path, text, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(tmp_path, {"q.yaml": text}, quarantine="q.yaml")


def test_an_empty_quarantine_file(tmp_path):
    assert load(tmp_path, {"q.yaml": "# None yet\n"}, quarantine="q.yaml").quarantine == []


def test_quarantine_history_credits_authors_through_merges_and_broken_versions(tmp_path):
    repo = ScratchRepo(tmp_path)

    def commit(text, author, month):
        return repo.commit(
            {"q.yaml": text}, "Edit", f"--author={author} <a@b>", f"--date=2025-{month}-01T12:00Z"
        )

    commit(entry("a") + entry("b"), "Ann", "01")
    commit("- [", "Bob", "02")
    commit(entry("a"), "Bob", "03")
    repo.branch("more")
    commit(entry("a") + entry("b") + entry("c"), "Cy", "04")
    repo.switch("main")
    repo.git("merge", "--no-ff", "--message=Merge", "more")
    history = quarantine_history(Repository.local(tmp_path), repo.commit(), "q.yaml")
    assert {case: (change.author, change.date.month) for case, change in history.added.items()} == {
        "a": ("Ann", 1),
        "b": ("Cy", 4),
        "c": ("Cy", 4),
    }
    assert [change.size for change in history.sizes] == [2, 1, 3]


KEYS = ["type", "file", "value", "name", "model", "prompt", "command", "http", "id", "scorers"]
WORDS = st.sampled_from([*KEYS, "contains", "judge", "auto", ".", "/"])
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.sampled_from([*PARTS, "gate", "name", "quarantine", "encoding", "repeats"]), VALUES)
def test_any_value_anywhere_loads_or_names_the_file(tmp_path_factory, key, value):
    try:
        assert load(tmp_path_factory.getbasetemp() / "any-suite", **{key: json.dumps(value)}).cases
    except BadInput as error:
        assert str(error).startswith("fairdraw.yaml, line ")


def test_the_published_schema_is_current():
    published = Path(__file__).parents[2] / "config" / "fairdraw.schema.json"
    assert json.loads(published.read_text()) == suite_schema(), (
        "Run: python -m runner.suites.schema > config/fairdraw.schema.json"
    )


def test_the_schema_accepts_a_suite_and_refuses_misspellings():
    validator = jsonschema_rs.validator_for(suite_schema())
    assert validator.is_valid(yaml.safe_load(FULL))
    for word in ("repeats", "threshold", "weight", "params", "json_schema"):
        assert not validator.is_valid(yaml.safe_load(FULL.replace(word, word + "x")))
