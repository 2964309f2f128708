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
    assert (suite.name, suite.repeats, len(result.files)) == ("Greetings", 5, 7)
    requests = [suite.target.request(renderer(case.fields), case.fields) for case in suite.cases]
    assert [request["messages"][0]["content"] for request in requests] == [
        "No formal",
        "1.10 formal",
        "Hej formal",
    ]
    assert [case.id for case in suite.cases[:2]] == ["Hello", "Hello (2)"]
    assert [(judge.name, judge.model, judge.weight) for judge in suite.scorers] == [
        ("quality", "openai/judge", 2)
    ]
    assert [(own.name, own.max_seconds) for own in suite.cases[0].scorers] == [("quality (2)", 1.5)]
    last = load_suite(WorkingTree(tmp_path), "fairdraw-6.yaml").target
    assert (suite.target.model, last.model, last.prompt) == ("anthropic/large", "ollama/tiny:1b", "B")
    assert [line.partition(":")[0] for line in result.not_carried] == ["providers[2]"]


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
        ("contains-json", 'Here: {"a": 1}.', "Here: {a}"),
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
        {"temperature": 0.5},
        [],
    )


def test_a_negation_that_would_fail_plain_text_is_not_carried(tmp_path):
    suite, result = imported(
        tmp_path, HEAD + "tests: [{assert: [{type: not-contains-json}, {type: is-json}]}]"
    )
    assert len(suite.cases[0].scorers) == 1
    assert "'not-contains-json' has no equivalent" in str(result.not_carried)


def test_nothing_is_dropped_silently(tmp_path):
    config = """
env: {OPENAI_API_KEY: s3cret}
prompts: ['{{ word | nunjucksOnly }}', file://make.py:prompt]
providers: [{id: 'openai:small', config: {apiKey: s3cret}}, 'https://app.test/?key=s3cret']
tests:
  - {vars: {word: a}, threshold: 0.5, assert: [{type: equals, value: a}, {type: rouge-n, value: a}]}
  - {vars: {word: b}, assert: [{type: javascript, value: output.length}]}
  - file://missing.csv
"""
    suite, result = imported(tmp_path, config)
    report = "\n".join(result.not_carried)
    lost = ("'env'", "nunjucksOnly", "make.py", "'apiKey'", "'https'", "'threshold'", "rouge-n", "javascript")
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
        ("openai:responses:large", "openai/large"),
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
