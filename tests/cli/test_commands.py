import csv
import io
import json
import re
from pathlib import Path

import pytest

from runner.cli.main import cli
from tests.support import quiz

JUDGED = quiz.SUITE.replace(
    "repeats:", "  - {type: judge, model: lab/judge, rubric: '{{ question }}'}\nrepeats:"
)


def test_init_writes_a_suite_that_runs_outside_git(fairdraw):
    assert fairdraw("init", "--model", "lab/small").code == 0
    assert "5 cases, 3 repeats" in fairdraw("check").out
    ran = fairdraw("run", "--json")
    assert (ran.code, ran.json["result"]["verdict"], ran.json["result"]["cases"]) == (0, "ungated", 5)


def test_init_overwrites_nothing(fairdraw):
    Path("evals").mkdir()
    Path("evals/cases.jsonl").write_text("mine")
    assert fairdraw("init").code == 2
    assert Path("evals/cases.jsonl").read_text() == "mine" and not Path("fairdraw.yaml").exists()


def test_the_default_suite_names_its_missing_key(fairdraw):
    fairdraw("init")
    ran = fairdraw("check")
    assert "OPENAI_API_KEY" in ran.out + ran.err


def test_jobs_show_and_diff(fairdraw, repo):
    green, red = (fairdraw("run", rev, "--json").json["id"] for rev in ("main", "bad"))
    assert re.search(rf"{red}.*fail.*\n{green}.*ungated", fairdraw("jobs").out)
    shown = fairdraw("show", red)
    assert shown.code == 0 and shown.out.startswith("FAIL")
    assert "After, output 3 of 3" in fairdraw("show", red, "q1").out
    assert "6 degraded" in fairdraw("diff", red).out
    assert fairdraw("diff", green, red, "--json").json["changes"]["degraded"] == 6
    assert fairdraw("diff", red, green, "--json").json["changes"]["improved"] == 6
    assert fairdraw("show", red, "absent").code == fairdraw("diff", red, "--show", "best").code == 2


def test_a_rescore_bridges_two_instruments_that_diff_refuses(fairdraw, repo, model):
    first = fairdraw("run", "--json").json["id"]
    repo.write({"fairdraw.yaml": JUDGED})
    drawn = model.calls["small"]
    assert fairdraw("rescore", "--json").json["result"]["instrument_offset"] == 0
    assert model.calls["small"] == drawn
    refused = fairdraw("diff", first, fairdraw("run", "--json").json["id"])
    assert refused.code == 2 and "fairdraw rescore" in refused.err


def test_a_noise_floor_feeds_check_what_if_and_quarantine(fairdraw, repo, model, monkeypatch):
    replies = iter(["word2", "no"] * 4)
    monkeypatch.setattr(model, "answer", lambda c: next(replies) if "word2" in c.prompt else quiz.answer(c))
    entry = "- {case: q5, owner: ada, reason: Flaky, review_by: 2001-01-01}\n"
    repo.commit({"fairdraw.yaml": quiz.SUITE + "quarantine: q.yaml\n", "q.yaml": entry})
    floor = fairdraw("noise-floor", "-k", "8", "--json").json["result"]
    assert floor["mean"] == pytest.approx(0.9)
    assert "can be missed." in fairdraw("check").out
    assert fairdraw("what-if", "--threshold", "0.8", "--drop", "0.1", "--json").json["sd"] == floor["sd"]
    assert re.search(r"q5 +ada +Ada +0 days +2001-01-01 +overdue", fairdraw("quarantine").out)


def test_what_if_gives_the_worked_example_and_makes_no_ledger(fairdraw):
    figures = "--mean 0.856 --sd 0.018 --threshold 0.85 --drop 0.026 --attempts 4"
    out = fairdraw("what-if", *figures.split()).out
    assert [round(float(each)) for each in re.findall(r"([\d.]+)%", out)] == [37, 13, 25, 35, 44]
    assert "0.875" in out and not Path(".fairdraw").exists()


def test_decisions_are_recorded_and_their_text_stays_text(fairdraw, repo):
    assert (
        fairdraw("reference", "show").code == fairdraw("reference", "set", "main", "--reason", " ").code == 2
    )
    assert fairdraw("reference", "set", "main", "--reason", "Launch").code == 0
    assert (
        fairdraw("reference", "set", "bad", "--reason", "\x1b[2J\n::error::x", "--json").json["offset"] == -1
    )
    assert fairdraw("epoch", "--reason", "Outage").code == 0
    out = fairdraw("reference", "show").out + fairdraw("audit").out
    assert all(word in out for word in ("-1.000", "Launch", "Outage", r"\x1b[2J"))
    assert "\x1b" not in out and "\n::error" not in out


def test_export_keeps_text_in_jsonl_and_defuses_it_in_csv(fairdraw, repo, tmp_path):
    fairdraw("run", "bad")
    draws = [json.loads(line) for line in fairdraw("export").out.splitlines()]
    assert len(draws) == 36 and sum(draw["output"]["text"] == quiz.WRONG for draw in draws) == 18
    assert fairdraw("export", "-o", tmp_path / "draws.csv").code == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "draws.csv").read_text("utf-8-sig"))))
    assert len(rows) == 36
    assert {row["output"][:3] for row in rows if float(row["score.contains"]) == 0} == {"'=H"}


@pytest.mark.parametrize("text", ["=SUM(1)", " @team"])
def test_no_exported_cell_is_a_formula(fairdraw, repo, model, monkeypatch, tmp_path, text):
    monkeypatch.setattr(model, "answer", lambda call: text)
    repo.write({"cases.jsonl": json.dumps({"id": "=SUM(1)", "question": "Well?", "answer": "Yes"})})
    fairdraw("run", "-k", 1)
    fairdraw("export", "-o", tmp_path / "draws.csv")
    rows = csv.DictReader(io.StringIO((tmp_path / "draws.csv").read_text("utf-8-sig")))
    assert ("'=SUM(1)", f"'{text}") in {(row["case"], row["output"]) for row in rows}


def test_calibrate_reads_labels_from_any_case_file(fairdraw, repo):
    rows = ["question,reply,ok", "A?,fine,yes", "B?,nonsense,no", "C?,fine,No", "D?,nonsense,0"]
    repo.write(
        {"fairdraw.yaml": JUDGED, "labels.csv": "\n".join(rows), "odd.csv": f"{rows[0]}\nA?,fine,maybe"}
    )
    columns = ("--output", "reply", "--label", "ok")
    assert (
        fairdraw("calibrate", "labels.csv", *columns, "--json").json["result"]["agreement"]["value"] == 0.75
    )
    assert "--output names one of question, reply, ok" in fairdraw("calibrate", "labels.csv").err
    assert re.search(r"odd.csv.*2.*maybe", fairdraw("calibrate", "odd.csv", *columns).err)


CHAIN = """
cases:
  - {id: a, ticket: "=Where is it?", label: parcel, hints: [x, y], urgent: true}
  - {id: b, ticket: "Zürich, or\\nBern?", label: city, hints: [z], urgent: false}
  - {id: c, ticket: Unlabelled, label: other, hints: [z], urgent: false}
  - {id: d, ticket: Crashes, label: other, hints: [z], urgent: false}
target: {python: "app:answer"}
scorers:
  - {type: contains, value: "{{ label }}"}
  - {type: judge, model: lab/judge, rubric: "Is about {{ label }}: {{ hints | join('+') }}"}
repeats: 1
"""
CHAIN_APP = """
def answer(case):
    assert case["id"] != "d"
    calls = [{"name": "find", "arguments": {"id": case["id"]}}]
    return {"text": "- " + case["label"], "context": ["a passage"], "tool_calls": calls}
"""


@pytest.mark.parametrize("name", ["labels.csv", "labels.jsonl"])
def test_a_labelled_export_shows_the_judge_what_it_saw_in_the_run(fairdraw, model, monkeypatch, name):
    asked = []
    monkeypatch.setattr(model, "answer", lambda call: asked.append(call.prompt) or '{"score": 1}')
    Path("fairdraw.yaml").write_text(CHAIN)
    Path("app.py").write_text(CHAIN_APP)
    fairdraw("run")
    in_the_run = {prompt for prompt in asked if "Unlabelled" not in prompt}
    assert fairdraw("export", "-o", name).code == 0
    assert fairdraw("calibrate", name).code == 2

    as_csv, labels = name.endswith(".csv"), {"a": "Yes", "b": "no", "c": "", "d": "no"}
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file) if as_csv else map(json.loads, file))
    rows = [row | {"label": labels[row["case"]], "note": "Reviewer says so"} for row in rows]
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        if as_csv:
            csv.writer(file, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])
        else:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
    asked.clear()
    ran = fairdraw("calibrate", name, "--json")
    assert (ran.json["result"]["rows"], ran.json["result"]["agreement"]["value"]) == (2, 0.5)
    assert set(asked) == in_the_run and "2 of 4 rows" in ran.err


def test_a_reviewers_note_does_not_reach_the_judge(fairdraw, model, monkeypatch):
    asked = []
    monkeypatch.setattr(model, "answer", lambda call: asked.append(call.prompt) or '{"score": 1}')
    judged = {"type": "judge", "model": "lab/judge", "rubric": "Helps"}
    target = {"model": "lab/small", "prompt": "{{ ticket }}"}
    Path("fairdraw.yaml").write_text(
        json.dumps({"cases": [{"ticket": "?"}], "target": target, "scorers": [judged]})
    )
    Path("labels.csv").write_text("Ticket,Output,Label,note\nWhere?,No idea.,no,FAIL")
    assert fairdraw("calibrate", "labels.csv").code == 0
    assert '\n{"ticket":"Where?"}\n' in asked[0] and "FAIL" not in asked[0]


def test_a_csv_export_has_the_scores_of_the_scorers_in_use(fairdraw, repo):
    for part in ("zzz", "", "yyy"):
        repo.write({"fairdraw.yaml": re.sub(r"\{\{ answer \}\}", part or "{{ answer }}", quiz.SUITE)})
        fairdraw("run")
        rows = csv.DictReader(io.StringIO(fairdraw("export", "--format", "csv").out))
        assert {row["reason.contains"] for row in rows} == {f"lacks '{part}'" if part else ""}


def test_a_restored_backup_keeps_the_verdict(fairdraw, repo, model, tmp_path):
    red = fairdraw("run", "bad", "--json").json
    assert fairdraw("backup", tmp_path / "backup").code == 0
    assert fairdraw("restore", tmp_path / "backup").code == 2
    elsewhere, calls = ("--data-dir", tmp_path / "elsewhere"), model.total
    assert fairdraw("restore", tmp_path / "backup", *elsewhere).code == 0
    assert fairdraw("prune", *elsewhere).code == 2
    assert "18 outputs" in fairdraw("prune", "--days", "0", *elsewhere).out
    assert fairdraw("run", "bad", "--json", *elsewhere).json["result"] == red["result"]
    assert model.total == calls


def test_check_needs_no_key(fairdraw, repo):
    repo.write({"fairdraw.yaml": quiz.SUITE.replace("lab/small", "groq/small")})
    checked = fairdraw("check", "--json", GROQ_API_KEY="").json
    assert checked["draws_missing"] > 0
    assert "A run would stop, because provider 'groq' has no key: set GROQ_API_KEY." in checked["notes"]
    repo.write({"fairdraw.yaml": quiz.SUITE.replace("lab/small", "grok/small")})
    assert fairdraw("check").code == 2


def test_import_lists_what_it_leaves_out(fairdraw):
    test = {"vars": {"q": "Hi"}, "assert": [{"type": "contains", "value": "Hi"}, {"type": "perplexity"}]}
    Path("old.json").write_text(
        json.dumps({"prompts": ["{{q}}"], "providers": ["openai:a", "openai:b"], "tests": [test]})
    )
    ran = fairdraw("import", "promptfoo", "old.json")
    assert ran.code == 0 and Path("fairdraw.yaml").exists()
    assert "perplexity" in ran.out.partition("Not carried over")[2]
    assert ran.out.endswith("fairdraw compare --suite fairdraw.yaml --suite fairdraw-2.yaml\n")


def test_schema_and_version(fairdraw):
    assert "scorers" in fairdraw("schema").json["properties"]
    assert re.fullmatch(r"fairdraw \d\S+\n", fairdraw("--version").out)


def test_a_worker_without_redis_is_refused(fairdraw):
    ran = fairdraw("worker")
    assert ran.code == 2 and "redis_url" in ran.err


def test_every_command_has_help_and_a_line_in_the_manual(fairdraw):
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
    for name, command in cli.commands.items():
        for words in [f"{name} {sub}" for sub in getattr(command, "commands", ())] or [name]:
            assert fairdraw(*words.split(), "--help").code == 0
            assert f"`{words}" in manual


def test_a_re_run_says_that_its_calls_are_old(fairdraw, repo):
    first, second = fairdraw("run", "bad"), fairdraw("run", "bad")
    assert "this run adds none" in second.err and "adds none" not in first.err


def test_a_run_with_no_baseline_calls_no_case_unchanged(fairdraw, repo):
    ran = fairdraw("run", "main")
    assert ran.out.startswith("UNGATED") and "unchanged" not in ran.out


def test_a_run_from_a_subfolder_names_the_suite_above(fairdraw, repo, monkeypatch):
    Path("notes").mkdir()
    monkeypatch.chdir("notes")
    ran = fairdraw("run")
    assert ran.code == 2 and "--suite ../fairdraw.yaml" in ran.err
    assert fairdraw("check", "--suite", "../fairdraw.yaml").code == 0


def test_settings_that_are_not_read_are_pointed_out(fairdraw, repo):
    Path("fairdraw.toml").touch()
    assert "is not read unless --config" in fairdraw("check", FAIRDRAW_CONFIG="").err
    assert "is not read" not in fairdraw("check").err


def test_a_second_value_is_refused_before_any_call(fairdraw, repo, model):
    calls = model.total
    ran = fairdraw("noise-floor", "--suite", "other.yaml", "--suite=fairdraw.yaml", "--json")
    assert (ran.code, model.total) == (2, calls) and "--suite takes one value" in ran.json["error"]
    assert "--repeats takes one value" in fairdraw("run", "-k3", "--repeats", "4").err
    assert fairdraw("check", "-k", 3, "--repeats=3", "--json", "--json").code == 0


def test_no_command_drops_an_option_that_is_given_twice(fairdraw):
    def options(command, words):
        for name, inner in getattr(command, "commands", {}).items():
            yield from options(inner, [*words, name])
        for param in command.params:
            if param.param_type_name == "option" and not (param.is_flag or param.multiple):
                yield [*words, param.opts[0], "1", param.opts[-1], "2"]

    repeated = list(options(cli, []))
    assert len(repeated) > 100
    assert [words for words in repeated if "takes one value" not in fairdraw(*words).err] == []


def test_check_says_that_a_schema_will_be_refused(fairdraw, repo):
    target = {"model": "anthropic/small", "prompt": "Hi", "schema": {"type": "object"}}
    suite = {"name": "s", "target": target, "scorers": [{"type": "no_pii"}], "cases": [{"id": "a"}]}
    repo.write({"fairdraw.yaml": json.dumps(suite)})
    assert "will refuse the target's `schema`" in " ".join(fairdraw("check", "--json").json["notes"])
