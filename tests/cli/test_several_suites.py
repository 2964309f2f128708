"""Several suites in one check."""

import asyncio
import xml.etree.ElementTree as xml

import pytest

from tests.support import quiz

GLOB = "evals/*.yaml"


def suite(name, system="Be right."):
    text = quiz.SUITE.replace("name: quiz", f"name: {name}").replace("cases.jsonl", "../cases.jsonl")
    return text.replace("{file: system.md}", f"{system} You are {name}.")


@pytest.fixture
def branch(repo):
    repo.commit({"evals/a.yaml": suite("a"), "evals/b.yaml": suite("b"), "evals/data.yaml": "- no suite\n"})
    repo.branch("change", "main")
    return repo


def test_one_exit_code_and_one_report_of_each_format(fairdraw, branch):
    branch.commit({"evals/b.yaml": suite("b", "Be wrong.")})
    files = ["--junit", "r.xml", "--markdown", "r.md", "--html", "r.html"]
    ran = fairdraw("run", "change", "--suite", GLOB, "--suite", "evals/a.yaml", "--json", *files)
    verdicts = [(job["suite"], job["result"]["verdict"]) for job in ran.json["jobs"]]
    assert (ran.code, verdicts) == (1, [("evals/a.yaml", "pass"), ("evals/b.yaml", "fail")])
    junit = xml.parse("r.xml").getroot()
    assert [each.get("name") for each in junit] == ["b", "a"]
    assert (junit.get("tests"), junit.get("failures")) == ("14", "7")
    printed = fairdraw("run", "change", "--suite", GLOB).out
    for text in (printed, (branch.path / "r.md").read_text(), (branch.path / "r.html").read_text()):
        assert all(part in text for part in ("2 suites at", "evals/a.yaml", "a at ", "b at "))


def test_check_takes_the_same_glob(fairdraw, branch):
    assert [each["name"] for each in fairdraw("check", "--suite", GLOB, "--json").json["suites"]] == [
        "a",
        "b",
    ]
    assert fairdraw("check", "--suite", GLOB).out.count("is valid") == 2
    assert "Only run, check and compare take a glob" in fairdraw("try", "--suite", GLOB).err


def test_a_fail_outranks_no_result_which_outranks_a_pass(fairdraw, branch):
    branch.commit({"evals/c.yaml": suite("c") + "budget_usd: 0\n"})
    assert fairdraw("run", "change", "--suite", GLOB).code == 2
    branch.commit({"evals/b.yaml": suite("b", "Be wrong.")})
    assert fairdraw("run", "change", "--suite", GLOB).code == 1


@pytest.mark.parametrize("text", [None, "", "cases: [unclosed\n"], ids=["deleted", "emptied", "broken"])
def test_a_glob_does_not_let_a_commit_drop_a_suite(fairdraw, branch, model, text):
    branch.git("rm", "-q", "evals/b.yaml")
    branch.commit({} if text is None else {"evals/b.yaml": text})
    calls = model.total
    for revision in (["change"], []):
        ran = fairdraw("run", *revision, "--suite", GLOB)
        assert (ran.code, model.total) == (2, calls) and "evals/b.yaml" in ran.err


def test_a_file_named_like_the_glob_hides_no_other_suite(fairdraw, branch):
    branch.commit({GLOB: suite("a"), "evals/b.yaml": suite("b", "Be wrong.")})
    assert fairdraw("run", "change", "--suite", GLOB).code == 1


def test_a_renamed_suite_answers_to_its_old_self(fairdraw, branch):
    branch.git("rm", "-q", "evals/b.yaml")
    branch.commit({"evals/c.yaml": suite("b", "Be wrong.")})
    assert fairdraw("run", "change", "--suite", GLOB).code == 1


def test_a_removal_counts_once_it_is_on_the_trusted_branch(fairdraw, branch):
    branch.switch("main")
    branch.git("rm", "-q", "evals/b.yaml")
    branch.commit({})
    assert fairdraw("run", "main", "--suite", GLOB, "--json").json["suite"] == "evals/a.yaml"


@pytest.mark.parametrize("second", ["absent.yaml", "absent/*.yaml"])
def test_a_wrong_name_stops_all_before_any_call(fairdraw, repo, model, second):
    calls = model.total
    ran = fairdraw("run", "--suite", "fairdraw.yaml", "--suite", second)
    assert (ran.code, model.total) == (2, calls) and second in ran.err


def test_a_glob_that_the_shell_expanded_is_explained(fairdraw, branch):
    assert "in quotes" in fairdraw("run", "--suite", "evals/a.yaml", "evals/b.yaml").err


def test_local_suites_run_at_the_same_time(fairdraw, branch, model, monkeypatch):
    callers, both = set(), asyncio.Event()

    async def answer(call):
        callers.add(call.messages[0]["content"])
        if len(callers) == 2:
            both.set()
        await asyncio.wait_for(both.wait(), 20)
        return quiz.answer(call)

    monkeypatch.setattr(model, "answer", answer)
    calls = model.total
    assert (fairdraw("run", "main", "--suite", GLOB, "-k", 1).code, model.total - calls) == (0, 36)
