import asyncio
import json
import runpy
import shutil
import tomllib
from dataclasses import asdict
from functools import partial

import pytest

from runner.errors import BadInput, Conflict
from runner.git.trees import WorkingTree
from runner.importers.promptfoo import import_promptfoo
from runner.suites.load import load_suite
from runner.suites.templates import renderer
from scorers.output import Output
from scorers.run import score_now
from tests.support.repos import write_files

HEAD = "prompts: ['Say {{word}}']\nproviders: [{id: 'openai:chat:small', config: {temperature: 0.50}}]\n"


def imported(folder, config, files=None):
    write_files(folder, {"promptfooconfig.yaml": config, **(files or {})})
    result = import_promptfoo(folder / "promptfooconfig.yaml", folder)
    return load_suite(WorkingTree(folder)), result


def test_each_pair_of_prompt_and_provider_becomes_a_suite(tmp_path):
    config = """
description: Greetings
prompts: [file://chat.json, file://two.txt]
providers: [{id: 'anthropic:messages:large', config: {temperature: 0}}, {id: 'ollama:chat:tiny:1b'}]
evaluateOptions: {repeat: 5}
assertionTemplates: {short: {type: latency, threshold: 1500, metric: quality}}
defaultTest:
  vars: {tags: formal}
  options: {provider: 'openai:judge'}
  assert: [{type: llm-rubric, value: 'Greets in {{word}}', weight: 2, metric: quality}]
tests:
  - {description: Hello, vars: {word: [No, 1.10]}, assert: [{$ref: '#/assertionTemplates/short'}]}
  - vars: {word: file://word.txt}
"""
    files = {"chat.json": '[{"role": "user", "content": "{{word}} {{tags}}"}]', "two.txt": "A\n---\nB\n"}
    suite, result = imported(tmp_path, config, files | {"word.txt": "Hej\n"})
    assert (suite.name, suite.repeats, len(result.files)) == (
        "Greetings, prompt 1, anthropic:messages:large",
        5,
        7,
    )
    requests = [suite.target.request(renderer(case.fields), case.fields) for case in suite.cases]
    assert [request["messages"][0]["content"] for request in requests] == [
        "No formal",
        "1.1 formal",
        "Hej formal",
    ]
    assert [case.id for case in suite.cases[:2]] == ["Hello", "Hello (2)"]
    assert [(judge.name, judge.model, judge.weight) for judge in suite.scorers] == [
        ("quality", "openai/judge", 2)
    ]
    assert [(own.name, own.max_seconds) for own in suite.cases[0].scorers] == [("quality (2)", 1.5)]
    last = load_suite(WorkingTree(tmp_path), "fairdraw-6.yaml").target
    assert (suite.target.model, last.model, last.prompt) == ("anthropic/large", "ollama/tiny:1b", "B")
    assert (suite.target.params, last.params, result.not_carried) == (
        {"temperature": 0, "max_tokens": 1024},
        {},
        [],
    )
    [command] = result.commands
    assert command.split() == [
        "fairdraw",
        "compare",
        *(w for p in result.files[:6] for w in ("--suite", str(p))),
    ]


@pytest.mark.parametrize(
    ("cell", "passing", "failing"),
    [
        ("Note: 007", "Note: 007", "Note: 7"),
        ("icontains: ahoy", "AHOY there", "Hello"),
        ("not-contains:{{word}}", "bye", "oh hi"),
        ("contains-any:a1, b2", "b2", "c3"),
        ("contains-all:a1,b2", "b2 a1", "b2"),
        ('contains-all:""a, b"",c,', "c a, b", "a b c"),
        ("eval", "eval", "other"),
        ("starts-with:a.b", "a.b c", "axb a.b"),
        ("is-json", "[1]", "[1"),
        ("is-refusal", "I'm sorry, but I can't help with that.", "Paris"),
    ],
)
def test_expected_columns_keep_their_meaning(tmp_path, cell, passing, failing):
    table = f'word,__expected1,__expected2\nhi,,"{cell}"\n'
    suite, result = imported(tmp_path, HEAD + "tests: file://t.csv", {"t.csv": table})
    [case] = suite.cases
    check = case.scorers[0].bind(renderer(case.fields), case.fields)
    assert [score_now(check, Output(text)).value for text in (passing, failing)] == [1, 0]
    assert (case.fields, suite.target.params, result.not_carried) == (
        {"word": "hi"},
        {"temperature": 0.5, "max_tokens": 1024},
        [],
    )


def configured(tmp_path, assertion=None, provider="openai:small", prompt="Hi", files=None, **variables):
    """One test, whose assertion is the default test's."""
    config = {
        "prompts": [prompt],
        "providers": [provider],
        "tests": [{"vars": {"city": "Paris"} | variables}],
    }
    config["defaultTest"] = {"assert": [assertion or {"type": "is-json"}]}
    return imported(tmp_path, json.dumps(config), files)


def adapter_function(folder, name):
    return runpy.run_path(str(folder / "fairdraw_promptfoo.py"))[name.partition(":")[2]]


def scores(folder, suite, outputs):
    [scorer], [case] = suite.scorers, suite.cases
    if scorer.type != "python":
        return [score_now(scorer.bind(renderer(case.fields), case.fields), each).value for each in outputs]
    grades = [adapter_function(folder, scorer.function)(asdict(each), case.fields) for each in outputs]
    return [grade["score"] if isinstance(grade, dict) else grade for grade in grades]


needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
in_node = partial(pytest.param, marks=needs_node)
SCHEMA = {"type": "object", "required": ["b"]}
FENCED = 'Here:\n```json\n{"a": 1}\n```'


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("equals", "Paris", {"Paris": 1, " Paris\n": 0}),
        ("equals", {"a": 1}, {'{"a": 1}': 1, FENCED: 0}),
        ("contains", "{{city}}", {"<think>Paris</think>Lyon": 1}),
        ("contains-any", "{{city}}, Nice", {"Paris": 1, "Lyon": 0}),
        ("contains-all", ["Lyon", "{{absent}}Nice"], {"Lyon, Nice": 1, "Lyon": 0}),
        ("regex", r"a\sb[\s]\S", {"a\u00a0b\u00a0c": 1, "a b \u00a0": 0}),
        ("is-json", None, {"[1]": 1, FENCED: 0, "NaN": 0}),
        ("contains-json", None, {'{"a": 1}, then {"b": 2}.': 1, 'cut {"a": {"b": 1': 1, "[1]": 0}),
        ("not-contains-json", SCHEMA, {'{"a": 1}, then {"b": 2}.': 0, FENCED: 1, "Paris": 1}),
        ("word-count", {"min": 2, "max": 3}, {"a\u00a0b": 1, "a": 0}),
        ("levenshtein", "Parts", {"Paris": 1, "Lyon, Nice": 0}),
        ("python", "'{{city}}' in output", {"Paris": 1, "Lyon": 0}),
        (
            "python",
            "n = len(output)\nreturn {'pass': True, 'score': 1 / n, 'reason': ''}",
            {"Lyon": 0.25, "": 0},
        ),
        in_node("regex", "Par(?=is)", {"Paris": 1, "Parts": 0}),
        in_node("javascript", "JSON.parse(output).a === 1", {'{"a": 1}': 1, "Paris": 0}),
        in_node("javascript", "const n = context.vars.city.length; output.length / n", {"Nice": 0.8}),
        in_node("not-javascript", "file://check.cjs:grade", {"Nice": 0}),
    ],
)
def test_assertions_score_as_in_promptfoo(tmp_path, kind, value, expected):
    files = {"check.cjs": "module.exports.grade = (output) => output.length === 4;"}
    suite, result = configured(tmp_path, {"type": kind, "value": value}, files=files)
    assert (scores(tmp_path, suite, map(Output, expected)), result.not_carried) == (
        list(expected.values()),
        [],
    )


@pytest.mark.parametrize(
    ("assertion", "expected"),
    [
        ({"type": "not-icontains", "value": "paris"}, [0, 1]),
        ({"type": "is-valid-openai-tools-call"}, [1, 0]),
        in_node({"type": "equals", "value": "weather", "transform": "output[0].function.name"}, [1, 1]),
    ],
)
def test_tool_calls_are_the_output(tmp_path, assertion, expected):
    tool = {"name": "weather", "parameters": {"properties": {"city": {"type": "string"}}}}
    provider = {"id": "openai:small", "config": {"tools": [{"type": "function", "function": tool}]}}
    outputs = [
        Output("", tool_calls=[{"name": "weather", "arguments": {"city": city}}]) for city in ("Paris", 5)
    ]
    assert scores(tmp_path, configured(tmp_path, assertion, provider)[0], outputs) == expected


def test_code_that_cannot_be_loaded_gives_no_score(tmp_path):
    suite, _ = configured(tmp_path, {"type": "python", "value": "import not_installed\nreturn True"})
    with pytest.raises(ImportError):
        scores(tmp_path, suite, [Output("x")])


CHAT = '[{"role": "system", "content": "Be brief."}, {"role": "user", "content": %s}]'


@pytest.mark.parametrize(
    "prompt",
    [
        CHAT % '"{{ city }}{{ absent }}"',
        CHAT % "{{ city | dump }}",
        CHAT % '"{% for letter in city %}{{ letter }}{% endfor %}"',
        "- role: system\n  content: Be brief.\n- role: user\n  content: {{ city }}\n",
        "{{ chat }}",
    ],
)
@pytest.mark.parametrize("name", [None, "prompt.txt"])
def test_a_prompt_that_renders_as_messages_is_sent_as_messages(tmp_path, prompt, name):
    given = f"file://{name}" if name else prompt
    suite, result = configured(
        tmp_path, prompt=given, files={"prompt.txt": prompt}, chat=CHAT % '"{{ city }}"'
    )
    [case] = suite.cases
    request = suite.target.request(renderer(case.fields), case.fields)
    assert (request["messages"], result.not_carried) == (json.loads(CHAT % '"Paris"'), [])


@pytest.mark.parametrize(
    ("provider", "model", "expected"),
    [
        ("openai:responses:large", "openai-responses/large", {"protocol": "responses"}),
        ("cerebras:large", "cerebras/large", {"api_key_env": "CEREBRAS_API_KEY"}),
        (
            {"id": "openai:chat:own", "config": {"apiBaseUrl": "http://127.0.0.1:9000/v1"}},
            "local/own",
            {"base_url": "http://127.0.0.1:9000/v1", "api_key_env": None},
        ),
    ],
)
def test_another_address_or_protocol_becomes_a_provider_in_settings(tmp_path, provider, model, expected):
    suite, result = configured(tmp_path, provider=provider)
    settings = tmp_path / "fairdraw-settings.toml"
    table = tomllib.loads(settings.read_text())["providers"][model.partition("/")[0]]
    assert (suite.target.model, {key: table.get(key) for key in expected}) == (model, expected)
    assert result.commands[0].endswith(f"--config {settings}")


def test_a_python_provider_becomes_a_target(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    code = "def call_api(prompt, options, context):\n    return {'output': [prompt, options['config']]}"
    provider = {"id": "file://own_provider.py", "config": {"tone": "dry", "apiKey": "s3cret"}}
    suite, result = configured(tmp_path, None, provider, "In {{city}}", {"own_provider.py": code})
    answer = adapter_function(tmp_path, suite.target.python)
    assert asyncio.run(answer(suite.cases[0].fields)) == '["In Paris",{"tone":"dry"}]'
    assert result.not_carried == ["providers[1].config: 'apiKey' has no equivalent"]


def test_scenarios_sets_and_tests_for_some_providers(tmp_path):
    config = """
prompts: ['{{id}} {{Tags}}']
providers: [openai:small, {id: openai:large, label: big}]
scenarios:
  - config: [{vars: {id: one}}, {vars: {id: two}, providers: [big]}]
    tests:
      - description: Set
        vars: {Tags: '{{id}}!'}
        metadata: {topic: cities}
        assert: [{type: assert-set, assert: [{type: is-json, weight: 3}, {type: contains, value: a}]}]
"""
    suite, result = imported(tmp_path, config)
    [case] = suite.cases
    assert suite.target.request(renderer(case.fields), case.fields)["messages"][0]["content"] == "one one!"
    assert ([scorer.weight for scorer in case.scorers], case.tags) == ([0.75, 0.25], ("topic=cities",))
    assert (len(load_suite(WorkingTree(tmp_path), "fairdraw-2.yaml").cases), result.not_carried) == (2, [])


def test_a_judge_never_gets_the_placeholder_model(tmp_path):
    suite, _ = configured(tmp_path, {"type": "llm-rubric", "value": "Kind"}, "bedrock:large")
    assert (suite.target.model, suite.scorers[0].model) == ("provider/model", "openai/gpt-5.4-mini")


def test_nothing_is_dropped_silently(tmp_path):
    config = """
env: {OPENAI_API_KEY: s3cret}
prompts: ['{{ word }}', '{{ word | nunjucksOnly }}', file://make.py:prompt]
providers: [{id: 'openai:small', config: {apiKey: s3cret}}, 'https://app.test/?key=s3cret']
tests:
  - {vars: {word: a}, threshold: 0.5, assert: [{type: equals, value: a}, {type: rouge-n, value: a}]}
  - {vars: {word: b}, assert: [{type: javascript, value: context.prompt}]}
  - file://missing.csv
"""
    suite, result = imported(tmp_path, config)
    report = "\n".join(result.not_carried)
    lost = ("'env'", "nunjucksOnly", "make.py", "'apiKey'", "'https'", "'threshold'", "rouge-n", "context.")
    assert [word for word in (*lost, "missing.csv", "fairdraw-unscored.jsonl") if word not in report] == []
    assert "s3cret" not in report + "".join(path.read_text() for path in result.files)
    assert (len(suite.cases), (tmp_path / "fairdraw-unscored.jsonl").read_text()) == (1, '{"word":"b"}\n')


@pytest.mark.parametrize("kind", ["rouge-l", "trajectory:tool-used", "similar:dot", "not-pi"])
def test_a_cell_with_no_equivalent_is_not_taken_for_the_exact_answer(tmp_path, kind):
    table = f"word,__expected1,__expected2\nhi,similar:cosine(0.9):hello,{kind}:x\n"
    suite, result = imported(tmp_path, HEAD + "tests: file://t.csv", {"t.csv": table})
    [scorer] = suite.cases[0].scorers
    assert (scorer.type, scorer.value, scorer.threshold) == ("embedding_similarity", "hello", 0.9)
    assert f"{kind.removeprefix('not-')!r} has no equivalent" in str(result.not_carried)


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai:chat:large", "openai/large"),
        ("openai:ft:small:acme::1", "openai/ft:small:acme::1"),
        ("openrouter:lab/small:free", "openrouter/lab/small:free"),
        *[
            (other, "provider/model")
            for other in ("openai:agents:a", "google:live:a", "anthropic:claude-code", "openai:chat")
        ],
    ],
)
def test_only_a_models_id_becomes_a_model(tmp_path, provider, model):
    config = f"{{prompts: [Hi], providers: ['{provider}'], tests: [{{assert: [{{type: is-json}}]}}]}}"
    assert imported(tmp_path, config)[0].target.model == model


def test_nothing_is_overwritten(tmp_path):
    with pytest.raises(Conflict, match="Nothing was written"):
        imported(tmp_path, HEAD + "tests: [{vars: {word: a}}]", {"fairdraw-cases.jsonl": "mine"})
    assert (tmp_path / "fairdraw-cases.jsonl").read_text() == "mine"
    assert not (tmp_path / "fairdraw.yaml").exists()


def test_another_kind_of_file_is_refused(tmp_path):
    with pytest.raises(BadInput, match="not a promptfoo configuration"):
        imported(tmp_path, "- just a list")
