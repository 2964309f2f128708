"""A report says what happened and what to do, in plain words, and the commands that it gives work."""

import re
import shlex
import xml.etree.ElementTree as xml
from collections import Counter

import click
import pytest

from runner.cli.main import cli
from tests.support import quiz
from tests.support.github import GitHub
from tests.support.project import JUDGE, files, number, rows, suite, verdict

PRIVATE = re.compile(r"\b(draws?|drawn|drew|instruments?|ledgers?|candidates?|(?<!-)sds?)\b", re.I)


def commands(report):
    found = [shlex.split(line)[1:] for line in re.findall(r"^    fairdraw .*", report, re.M)]
    return {words[0]: words for words in found}


@pytest.fixture
def propose(repo):
    """Commits one suite to main, and another on a branch."""

    def commit(before, after, cases):
        repo.commit(files(before, cases))
        repo.branch("edit", "main")
        repo.commit(files(after))

    return commit


def test_a_drop_that_no_one_case_shows_still_has_its_cases(fairdraw, propose, model, monkeypatch, tmp_path):
    seen = Counter()

    def one_in_three(call):
        seen[call.prompt] += 1
        return "wrong" if "v2" in call.prompt and number(call) < 9 and seen[call.prompt] % 3 == 1 else "right"

    monkeypatch.setattr(model, "answer", one_in_three)
    gate = {"rules": [{"metric": "degraded", "max": 5}]}
    propose(suite(gate=gate), suite("v2", gate=gate), rows(12))
    ran = fairdraw("run", "--junit", tmp_path / "junit.xml")
    happened, to_do, *_ = ran.out.splitlines()
    assert happened.startswith("FAIL") and "fell from 1.000 to 0.750" in happened and "9 cases" in happened
    assert to_do.startswith("What to do: Fix the cases") and not PRIVATE.search(ran.out + ran.err)
    assert "9 degraded, 3 unchanged" in ran.out and ran.out.count("1.000 → 0.667, degraded") == 9
    assert re.search(r"degraded +9 .* at most 5 +fail", ran.out)
    assert ran.out.count("Before  right\n    After   wrong") == 9
    gate, *cases = xml.parse(tmp_path / "junit.xml").iter("failure")
    assert len(cases) == 9 and "fairdraw try --failed" in gate.get("message")

    tried = fairdraw(*commands(ran.out)["try"]).out
    assert set(re.findall(r"case-(\d+)", tried)) == set(map(str, range(9)))
    assert fairdraw(*commands(ran.out)["override"]).code == 0
    again = fairdraw("run")
    assert again.code == 0 and "let this change through" in again.out.splitlines()[1]


@pytest.mark.parametrize(
    ("gate", "severity", "behind"), [({"threshold": 0.9}, "normal", {"c0", "c1"}), ({}, "critical", {"c0"})]
)
def test_a_red_in_which_nothing_moved_has_its_cases(
    fairdraw, repo, model, monkeypatch, gate, severity, behind
):
    monkeypatch.setattr(model, "answer", lambda call: "wrong" if number(call) < 2 else "right")
    cases = rows(4)
    cases[0]["severity"] = severity
    repo.commit(files(suite(gate=gate, repeats=1), cases))
    repo.commit()
    ran = fairdraw("run", "main")
    assert ran.code == 1 and set(re.findall(r"^  (c\d)  ", ran.out, re.M)) == behind


def test_a_new_rubric_gets_one_account(fairdraw, propose, model, monkeypatch, tmp_path):
    def answer(call):
        return (
            verdict(int("Strictly" not in call.prompt or number(call) > 0)) if call.model == "judge" else "Hi"
        )

    monkeypatch.setattr(model, "answer", answer)
    propose(suite(scorers=[JUDGE]), suite(scorers=[JUDGE | {"rubric": "Strictly?"}]), rows(4))
    ran = fairdraw("run", "HEAD", "--html", tmp_path / "report.html")
    assert ran.code == 0 and "the same outputs, scored anew, get 0.750 in place of 1.000" in ran.out
    for text in (ran.out, (tmp_path / "report.html").read_text()):
        assert "unchanged" not in text and "+0.000" not in text and "-0.250" in text
    job = ran.out.split()[-1]
    assert "+0.000" not in fairdraw("jobs").out and "Only the scoring set-up" in fairdraw("diff", job).out
    calls, listed = model.calls["small"], fairdraw(*commands(ran.out)["rescore"]).out
    assert "c0  1.000 → 0.000" in listed and model.calls["small"] == calls


def test_an_unclear_drop_names_the_cases_to_try_and_how_to_get_more_repeats(
    fairdraw, propose, model, monkeypatch
):
    seen = Counter()

    def once_wrong(call):
        seen[call.prompt] += 1
        return "wrong" if "v2" in call.prompt and number(call) < 2 and seen[call.prompt] == 1 else "right"

    monkeypatch.setattr(model, "answer", once_wrong)
    gate = {"tolerance": 0.2, "max_repeats": 3}
    propose(suite(gate=gate), suite("v2", gate=gate), rows(6))
    ran = fairdraw("run")
    assert ran.code == 3 and "raise `gate.max_repeats`" in ran.out and "blocks the merge" in ran.out
    assert set(re.findall(r"case-(\d+)", fairdraw(*commands(ran.out)["try"]).out)) == {"0", "1"}


def test_in_ci_with_no_service_the_comment_names_the_cases_to_try(fairdraw, repo, tmp_path):
    repo.switch("bad")
    with GitHub() as github:
        env = github.actions_env(tmp_path, repo.git("rev-parse", "bad"))
        assert fairdraw("run", "--data-dir", tmp_path / "cache", **env).code == 1
    tried = fairdraw(*commands(github.comments[0]["body"])["try"]).out
    assert all(case["question"] in tried for case in quiz.CASES)


def test_a_job_over_budget_names_the_setting_that_gets_it_going(fairdraw, repo):
    repo.commit({"fairdraw.yaml": quiz.SUITE + "budget_usd: 0\n"})
    repo.branch("edit", "main")
    sha = repo.commit({"system.md": "Be kind."})
    happened, to_do, *rest = fairdraw("run", sha).out.splitlines()
    assert "blocks the merge" in happened and not any("Raise" in line for line in rest)
    assert "more than its $0.00 budget" in happened
    assert "Raise `budget_usd` in fairdraw.yaml on the main branch" in to_do
    repo.switch("main")
    repo.commit({"fairdraw.yaml": quiz.SUITE + "budget_usd: 1\n"})
    repo.git("-c", "user.name=Ada", "-c", "user.email=ada@example.com", "rebase", "main", "edit")
    assert fairdraw("run", "edit").code == 0


def test_help_and_the_other_commands_need_no_glossary(fairdraw, repo):
    def helps(command):
        yield command.get_help(click.Context(command))
        for each in getattr(command, "commands", {}).values():
            yield from helps(each)

    asked = [["run"], ["noise-floor", "-k", 2], ["check"], ["quarantine"], ["epoch", "--reason", "Spoiled"]]
    asked += [["what-if", "--threshold", 0.9, "--drop", 0.1]]
    answers = [fairdraw(*words) for words in asked]
    assert [ran.code for ran in answers] == [0] * len(asked)
    assert PRIVATE.findall("\n".join([*helps(cli), *(ran.out + ran.err for ran in answers)])) == []
