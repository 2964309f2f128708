import json
import xml.etree.ElementTree as xml

import pytest

from tests.support import quiz
from tests.support.provider import Status


def test_exit_codes_follow_the_verdict_and_an_override(fairdraw, repo):
    green, red = fairdraw("run", "--json"), fairdraw("run", "bad", "--json")
    assert (green.code, green.json["result"]["verdict"], green.json["working_tree"]) == (0, "pass", True)
    assert (red.code, red.json["result"]["verdict"]) == (1, "fail")
    assert "outputs" in red.err
    assert fairdraw("override", red.json["id"][:8], "--reason", "Known").code == 0
    again = fairdraw("run", "bad", "--json")
    assert (again.code, again.json["result"]["verdict"]) == (0, "fail")


def test_inconclusive_is_3(fairdraw, repo):
    repo.commit({"fairdraw.yaml": quiz.SUITE + "gate: {tolerance: 0.0001, max_repeats: 3}\n"})
    repo.write({"system.md": "Be right, please."})
    ran = fairdraw("run", "--json")
    assert (ran.code, ran.json["result"]["verdict"]) == (3, "inconclusive")


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["nowhere"], "nowhere"),
        (["-k", "0"], "repeats"),
        (["-k", "many"], "many"),
        (["--best-of", "3"], "--best-of"),
        (["--suite", "absent.yaml"], "absent.yaml"),
        (["--config", "absent.toml"], "absent.toml"),
        (["--budget-usd", "nan"], "budget_usd"),
        (["--repo", "absent", "main"], "absent"),
        (["--pr", "\udcff"], "pr"),
        (["--html", "cases.jsonl/report.html"], "report.html"),
        (["--junit", "."], "directory"),
    ],
)
def test_bad_input_is_2_with_one_json_document_and_no_call(fairdraw, repo, model, args, named):
    calls = model.total
    ran = fairdraw("run", "--json", *args)
    assert (ran.code, model.total) == (2, calls)
    assert named in ran.json["error"] and named in ran.err
    assert "Traceback" not in ran.err


def test_a_bug_is_2_and_never_a_failed_gate(fairdraw, repo, monkeypatch):
    monkeypatch.setattr("runner.api.routes.Route.answer", lambda *_: 1 / 0)
    ran = fairdraw("run", "--json")
    assert ran.code == 2
    assert "ZeroDivisionError" in ran.json["error"] and "Traceback" in ran.err


def test_reports_are_written_and_the_models_text_stays_text(fairdraw, repo, tmp_path):
    files = {form: tmp_path / "new" / form for form in ("markdown", "junit", "html")}
    ran = fairdraw("run", "bad", *(f"--{form}={path}" for form, path in files.items()))
    assert ran.code == 1 and ran.out.startswith("FAIL")
    assert "\x1b" not in ran.out and "\n::error" not in ran.out
    assert "6 degraded" in files["markdown"].read_text() and "word3" in files["html"].read_text()
    assert xml.parse(files["junit"]).findall(".//failure")


def test_a_job_without_a_result_is_2_and_still_has_its_reports(fairdraw, repo, model, monkeypatch, tmp_path):
    monkeypatch.setattr(model, "answer", lambda call: Status(401))
    ran = fairdraw("run", "--json", "--junit", tmp_path / "junit.xml")
    assert (ran.code, ran.json["state"], ran.json["result"]) == (2, "error", None)
    assert "401" in ran.err
    assert xml.parse(tmp_path / "junit.xml").findall(".//error")


def test_a_budget_of_zero_is_honoured(fairdraw, repo, model):
    calls = model.total
    assert fairdraw("run", "--budget-usd", "0").code == 2
    assert model.total == calls


def test_in_ci_a_ledger_must_be_chosen(fairdraw, repo, tmp_path):
    refused = fairdraw("run", CI="true")
    assert refused.code == 2 and "--ephemeral" in refused.err
    assert fairdraw("run", "--ephemeral", "--json", CI="true").json["result"]["final"] is False
    assert fairdraw("run", "--data-dir", tmp_path / "kept", "--json", CI="true").json["result"]["final"]
    assert not (repo.path / ".fairdraw").exists()


def test_a_checkouts_job_does_not_wait_for_a_fleet(fairdraw, repo, redis_url):
    assert fairdraw("run", FAIRDRAW_REDIS_URL=redis_url).code == 0


def pull_request_event(tmp_path, sha, name="pull_request", head="acme/app"):
    event = tmp_path / "event.json"
    pull = {"number": 7, "head": {"sha": sha, "repo": {"full_name": head}}}
    event.write_text(json.dumps({"pull_request": pull}))
    return {
        "CI": "true",
        "GITHUB_ACTIONS": "true",
        "GITHUB_EVENT_NAME": name,
        "GITHUB_EVENT_PATH": event,
        "GITHUB_REPOSITORY": "acme/app",
        "GITHUB_STEP_SUMMARY": tmp_path / "summary.md",
        "FAIRDRAW_DATA_DIR": tmp_path / "kept",
    }


def test_in_github_the_commit_under_test_is_evaluated_and_summarised(fairdraw, repo, tmp_path):
    sha = repo.git("rev-parse", "bad")
    ran = fairdraw("run", "--json", **pull_request_event(tmp_path, sha))
    assert (ran.code, ran.json["sha"], ran.json["pr"], ran.json["working_tree"]) == (1, sha, "#7", False)
    assert "6 degraded" in (tmp_path / "summary.md").read_text()


def test_a_forks_code_is_not_run_beside_the_secrets(fairdraw, repo, tmp_path):
    event = pull_request_event(tmp_path, repo.git("rev-parse", "bad"), "pull_request_target", "eve/app")
    ran = fairdraw("run", **event)
    assert ran.code == 2 and "fork" in ran.err


def test_the_pr_is_the_branch_and_the_trusted_branch_has_none(fairdraw, repo):
    assert fairdraw("run", "--json").json["pr"] is None
    repo.switch("bad")
    assert fairdraw("run", "--json").json["pr"] == "bad"
    named = fairdraw("run", "HEAD", "--pr", "##[error]", "--json")
    assert named.json["pr"] == "##[error]" and "##[" not in named.out


def test_a_suite_in_a_subfolder_is_found_from_there_and_shares_the_ledger(fairdraw, repo, monkeypatch):
    repo.commit({f"bot/{name}": text for name, text in quiz.files().items()})
    monkeypatch.chdir(repo.path / "bot")
    job = fairdraw("run", "--json").json
    assert job["suite"] == "bot/fairdraw.yaml"
    monkeypatch.chdir(repo.path)
    assert fairdraw("run", "--suite", "bot/fairdraw.yaml", "--json").json["id"] == job["id"]
