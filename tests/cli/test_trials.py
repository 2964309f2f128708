"""`try` and `compare`, as a person at a terminal uses them."""

import json
import queue
import shlex
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.support import quiz
from tests.support.service import FAIRDRAW, environment

WRONG = "target.system=Be wrong."


def shown(ran):
    assert ran.code == 0, ran.err
    return [each["case"] for each in ran.json["outputs"]]


def write_cases(repo, cases):
    repo.write({"cases.jsonl": "".join(f"{json.dumps(case)}\n" for case in cases)})


def test_try_prints_input_output_expected_value_score_and_reason(fairdraw, repo, model):
    repo.write({"system.md": "Be wrong."})
    calls = model.total
    ran = fairdraw("try")
    assert (ran.code, model.total - calls) == (0, 5)
    first = ran.out[ran.out.index("q0") : ran.out.index("q1")]
    for part in ("Say word0.", "Expected word0", "no idea", "contains 0.000: "):
        assert part in " ".join(first.split())
    assert "first 5 of 6 cases" in ran.out and "\x1b" not in ran.out and "\n::" not in ran.out


def test_try_picks_cases_and_pays_only_for_new_outputs(fairdraw, repo, model):
    write_cases(repo, [case | {"tags": ["odd"] * (n % 2)} for n, case in enumerate(quiz.CASES)])
    calls = model.total
    assert shown(fairdraw("try", "--case", "q5", "--case", "q0", "--json")) == ["q5", "q0"]
    assert shown(fairdraw("try", "--tag", "odd", "--json")) == ["q1", "q3", "q5"]
    assert model.total - calls == 4
    [thrice] = fairdraw("try", "--tag", "odd", "--limit", 1, "-k", 3, "--json").json["outputs"]
    [once] = fairdraw("try", "--case", "q1", "--json").json["outputs"]
    assert [len(each["variants"][0]["draws"]) for each in (thrice, once)] == [3, 1]
    assert model.total - calls == 6


def test_try_takes_the_cases_that_broke_on_a_service_and_runs_them_here(fairdraw, repo, service):
    env = service.remote_env("ci", "app") | {"FAIRDRAW_REPO": "app"}
    job = fairdraw("run", "bad", "--json", **env).json["id"]
    write_cases(repo, quiz.CASES[1:])
    ran = fairdraw("try", "--failed", job, "--json", **env)
    assert shown(ran) == ["q1", "q2", "q3", "q4", "q5"]
    assert (ran.json["repo"], ran.json["variants"][0]["mean"]) == ("local", 1)
    assert "no longer has 1 of the cases" in ran.json["result"]["notes"][0]
    assert "no case lost points" in fairdraw("try", "--failed", ran.json["id"]).err


def test_try_does_not_wait_long_for_a_judge_that_never_grades(fairdraw, repo, model, monkeypatch):
    monkeypatch.setattr(model, "answer", lambda call: "no grade")
    judge = "scorers:\n  - {type: judge, model: lab/judge, rubric: Kind}"
    repo.write({"fairdraw.yaml": quiz.SUITE.replace("scorers:", judge)})
    calls = model.calls["judge"]
    assert "1 output could not be scored" in fairdraw("try", "--limit", 1).out
    assert model.calls["judge"] - calls <= 3 * 6  # each try asks three times


def test_variants_that_ask_the_same_are_not_said_to_differ_by_noise(fairdraw, repo):
    assert "same requests" in fairdraw("compare", "--rev", "main", "--rev", "HEAD", "--limit", 2).out


def test_try_shows_a_broken_scorer_beside_the_outputs(fairdraw, repo):
    suite = quiz.SUITE.replace("scorers:", "scorers:\n  - {type: python, function: 'check:check'}")
    repo.write(
        {
            "fairdraw.yaml": suite,
            "check.py": "def check(output, case):\n    return 1 / (case['id'] != 'q1')\n",
        }
    )
    ran = fairdraw("try", "--limit", 2)
    assert ran.code == 0, ran.out + ran.err
    assert "ZeroDivisionError" in ran.out and "1 output could not be scored" in ran.out


def test_watch_pays_for_the_edited_case_and_outlives_a_typo(repo, model, config):
    env, lines, calls = environment({"FAIRDRAW_CONFIG": config}), queue.Queue(), model.total
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([FAIRDRAW, "try", "--watch"], cwd=repo.path, env=env, **pipes) as process:
        reader = threading.Thread(target=lambda: [lines.put(line) for line in process.stdout])
        reader.start()

        def screen():
            return "".join(iter(lambda: lines.get(timeout=60), "Watching for changes. Ctrl-C stops.\n"))

        try:
            assert "Say word0." in screen() and model.total - calls == 5
            repo.write({"fairdraw.yaml": quiz.SUITE + "repeets: 3\n"})
            assert "repeets" in screen()
            write_cases(repo, [quiz.CASES[0] | {"question": "Shout word0."}, *quiz.CASES[1:]])
            repo.write({"fairdraw.yaml": quiz.SUITE})
            assert "Shout word0." in screen() and model.total - calls == 6
        finally:
            process.send_signal(signal.SIGINT)
            reader.join(60)
    assert process.returncode == 0


def test_compare_gives_one_table_and_the_cases_side_by_side(fairdraw, repo, model):
    write_cases(repo, [{"id": f"q{n}", "question": f"Say w{n}.", "answer": f"w{n}"} for n in range(12)])
    options = [
        "--set",
        "target.system=Be brief: {{ id }}",
        "--set",
        WRONG,
        "--set",
        "target.system={file: system.md}",
    ]
    bill = model.bill_usd
    job = fairdraw("compare", *options, "--json").json
    assert [(each["mean"], each["delta"], each["difference"]) for each in job["variants"]] == [
        (1, None, None),
        (0, -1, "worse"),
        (1, 0, "unclear"),
    ]
    assert sum(each["cost_usd"] for each in job["variants"]) == pytest.approx(model.bill_usd - bill)
    assert {"Be brief: q0", "Be right."} <= {call.messages[0]["content"] for call in model.requests[-108:]}
    first_half = Counter(call.messages[0]["content"][:5] for call in model.requests[-108:-54])
    assert min(first_half.values()) >= 12 and len(first_half) == 3  # they take turns
    calls = model.total
    ran = fairdraw("compare", *options, "--html", "c.html", "--markdown", "c.md")
    assert (ran.code, model.total) == (0, calls)
    for text in (ran.out, (repo.path / "c.html").read_text(), (repo.path / "c.md").read_text()):
        for part in ("could be noise", "The best of 3 tends to look better", "no idea", "Say w0."):
            assert part in text


@pytest.mark.parametrize(
    ("options", "means"),
    [
        (["--rev", "bad"], {"the suite as it stands": 1, "bad": 0}),
        (["--rev", "bad", "--rev", "main"], {"bad": 0, "main": 1}),
        (["--suite", "fairdraw.yaml", "--suite", "sub/*"], {"fairdraw.yaml": 1, "sub/b.yaml": 0}),
        (["--set", WRONG], {"the suite as it stands": 1, "system=Be wrong.": 0}),
        (["--model", "lab/small", "--model", "lab/x", "--set", WRONG], {"lab/small": 0, "lab/x": 0}),
    ],
)
def test_each_way_to_name_variants(fairdraw, repo, options, means):
    repo.write({"sub/b.yaml": quiz.SUITE.replace("cases.j", "../cases.j"), "sub/system.md": "Be wrong."})
    ran = fairdraw("compare", *options, "-k", 1, "--limit", 2, "--json")
    assert {each["name"]: each["mean"] for each in ran.json["variants"]} == means


def test_a_comparison_has_one_budget_and_resumes(fairdraw, repo, model):
    options = ["compare", "--set", "target.params.temperature=0", "--set", "target.params.temperature=0.70"]
    bill, calls = model.bill_usd, model.total
    stopped = fairdraw(*options, "--budget-usd", 0.0003, "--json")
    assert (stopped.code, stopped.json["state"]) == (2, "over_budget") and "variants" not in stopped.json
    assert 0 < model.bill_usd - bill <= 0.0003
    done = fairdraw(*options, "--json")
    assert (done.code, done.json["id"], model.total - calls) == (0, stopped.json["id"], 36)
    assert {call.body["temperature"] for call in model.requests[calls:]} == {0, 0.7}


def test_bad_input_is_named_before_any_call(fairdraw, repo, model):
    calls = model.total
    for args, named in [
        (["try", "--case", "q9"], "no case 'q9'"),
        (["try", "--tag", "refunds"], "no tag 'refunds'"),
        (["try", "--failed", "abcdef12"], "no job"),
        (["try", "main", "--watch"], "takes no commit"),
        (["compare"], "name what to compare"),
        (["compare", "--model", "lab/small", "--model", "absent/x"], "absent"),
        (["compare", "--model", "lab/small", "--model", "lab/small"], "given twice"),
        (["compare", "--model", "small"], "PROVIDER/MODEL"),
        (["compare", "--set", "temperature=0"], "target.params.temperature"),
        (["compare", "--set", "target.temperature=0"], "belongs under `params`"),
        (["compare", "--set", "gate.tolerance=1"], "gate.tolerance"),
        (["compare", "--set", "target.prompt={{ qestion }}"], "qestion"),
        (["compare", "--set", "target.system={file: ../settings.toml}"], "settings.toml"),
        (["compare", "--rev", "nowhere"], "nowhere"),
        (["compare", *(f"--set=target.params.seed={n}" for n in range(21))], "21 variants"),
    ]:
        ran = fairdraw(*args)
        assert (ran.code, model.total) == (2, calls), args
        assert named in ran.err and "Traceback" not in ran.err


def test_compare_gives_the_metrics_of_the_classes_that_rules_name(fairdraw, repo):
    write_cases(repo, [{"id": f"q{n}", "question": kind, "answer": kind} for n, kind in enumerate("aabb")])
    rule = "gate: {rules: [{metric: recall, scorer: equals, class: a, min: 0.9}]}\n"
    repo.write({"fairdraw.yaml": quiz.SUITE.replace("contains", "equals") + rule})
    ran = fairdraw("compare", *(f"--set=target.prompt={each}" for each in ("a", "b", "{{ 'b' }}")), "-k", 1)
    assert ran.code == 0 and "recall:a scorer:equals 1.000 0.000 0.000" in " ".join(ran.out.split())
    assert "makes the same requests as prompt=b" in ran.out


def test_the_command_that_the_importer_prints_runs(fairdraw, model):
    providers = [{"id": f"openai:chat:{name}", "config": {"apiBaseUrl": model.url}} for name in "ab"]
    test = {"vars": {"word": "yes"}, "assert": [{"type": "contains", "value": "yes"}]}
    config = {"prompts": ["Say {{word}}.", "Be wrong."], "providers": providers, "tests": [test]}
    Path("old.json").write_text(json.dumps(config))
    printed = fairdraw("import", "promptfoo", "old.json", "--out", "my evals").out.splitlines()[-1]
    ran = fairdraw(*shlex.split(printed)[1:], "--json", OPENAI_API_KEY="key")
    assert [each["mean"] for each in ran.json["variants"]] == [1, 1, 0, 0], ran.err
    assert "prompt 2, openai:chat:b" in ran.json["result"]["notes"][3]
