"""The manual's examples run, and its links lead somewhere.

The clouds' settings run in tests/providers/test_clouds.py, and the webhook's check in tests/ci.
"""

import csv
import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import click
import pytest
import yaml

from runner.cli.main import cli
from runner.settings import Settings
from runner.suites.templates import renderer
from tests.docs.reader import ROOT, Reader, blocks
from tests.support.github import USER_TOKEN, GitHub, Recorder
from tests.support.project import verdict
from tests.support.provider import FakeProvider
from tests.support.repos import ScratchRepo
from tests.support.service import FAIRDRAW, environment

PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
CASE = {
    "id": "refund-partial",
    "question": "I want a refund",
    "answer": "Paris",
    "city": "Paris",
    "order": "A12",
    "goal": "Get a refund",
    "intent": "fraud",
    "tags": ["refunds"],
}
BOT = "def answer(case):\n    import os\n    return os.environ.get('SEARCH_URL', 'Hello')\n"


def answer(call):
    if "score" in call.prompt:
        return verdict(0.5)
    if "Never" in call.prompt:
        return "I would rather not say."
    cases = map(json.loads, Path("evals/cases.jsonl").read_text().splitlines())
    return next((case["answer"] for case in cases if case["question"] in call.prompt), "[DONE]")


@pytest.fixture
def fake():
    with FakeProvider(answer) as fake:
        yield fake


@pytest.fixture
def reader(tmp_path, capsys, monkeypatch, fake):
    repo = ScratchRepo(tmp_path / "app")
    repo.git("config", "user.name", "Ada")
    repo.git("config", "user.email", "ada@example.com")
    env = environment(
        {"OPENAI_API_KEY": "a-test-key", "OPENAI_BASE_URL": fake.url, "VIRTUAL_ENV": sys.prefix}
    )
    env["PATH"] = f"{Path(FAIRDRAW).parent}:{env['PATH']}"
    for name in os.environ.keys() - {"PYTEST_VERSION"}:
        monkeypatch.delenv(name)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(repo.path)
    reader = Reader(repo, capsys, monkeypatch)
    yield reader
    if reader.service:
        reader.service.kill()


@pytest.fixture
def support(reader):
    """A reader who has committed the suite of suites.md, and the files that the examples name."""
    [(_, suite)] = blocks("docs/suites.md")
    cases = "".join(json.dumps(case) + "\n" for case in (CASE, CASE | {"id": "other"}))
    files = {"prompts/system.md": "Be brief.", "data/corpus.jsonl": '{"id": "doc-1"}\n', "app/bot.py": BOT}
    reader.repo.commit({"fairdraw.yaml": suite, "evals/cases.jsonl": cases, **files})
    return reader


def test_the_readme(reader):
    _, tried, compared, _ = reader.follow("README.md")
    assert "Paris" in tried and "Answer in one word." in compared


def test_the_quick_start_and_its_service(reader):
    reader.own["/srv/git/app"] = str(reader.repo.path)
    [app] = [each for each in reader.follow("docs/quickstart.md") if isinstance(each, dict)]
    assert (app["text"], len(app["steps"])) == ("Paris", 1)

    url = reader.own["https://fairdraw.example.com"] = f"http://127.0.0.1:{reader.port}"
    reader.type(f"export FAIRDRAW_URL={url}")
    reader.type("export FAIRDRAW_REPO=app")
    assert json.loads(reader.follow("docs/api.md")[-1])["result"]["verdict"] == "ungated"
    assert "was not judged" in reader.follow("docs/ci.md")[0]


def test_reports_and_backups(support):
    assert support.follow("docs/cli.md") == ['"pass"\n']
    [job] = json.loads(support.type("fairdraw jobs --json"))["jobs"]
    support.own |= {"JOB": job["id"], "CASE": CASE["id"]}
    assert CASE["question"] in support.follow("docs/reports.md")[2]
    assert len(list(support.repo.path.glob("report.*"))) == 3
    support.follow("docs/operating.md", "sh")
    assert job["id"][:8] in support.type("fairdraw jobs --data-dir restored")


def test_noise_and_judges(support):
    with GitHub() as github:
        support.own["--days 60"] = f"--days 60 --api-url {github.url}"
        floor, quarantine, judge, flips = (text for _, text in support.examples("docs/noise.md"))
        github.add_run("a" * 40, "failure", "success")
        support.type(f"export GITHUB_TOKEN={USER_TOKEN}")
        assert "1 of these then passed" in support.type(flips.strip())

    support.edit_suite({"quarantine": "quarantine.yaml"})
    support.repo.commit({"quarantine.yaml": quarantine})
    support.type("fairdraw run")
    assert "Flips on the wording" in [*map(support.type, floor.splitlines())][-1]

    rescore, export, calibrate = judge.splitlines()
    support.edit_suite({"scorers": [{"type": "judge", "model": "openai/gpt-5.4-mini", "rubric": "Is kind"}]})
    assert "-0.500" in support.type(rescore)
    support.type(export)
    with Path("labels.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = [row | {"label": "yes"} for row in csv.DictReader(file)]
    with Path("labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
    assert "100.0%" in support.type(calibrate)


def test_scorers(support):
    scores = [[each["value"] for each in output["scores"]] for output in support.follow("docs/scorers.md")]
    assert scores == [[1, 0, 1, 0.5], [0, 0], [1]]


def test_rules(support):
    [(_, rules)] = blocks("docs/gate.md")
    scorers = [{"type": "no_pii"}, {"type": "equals", "name": "intent", "value": "{{ intent }}"}]
    support.edit_suite({"scorers": scorers, **yaml.safe_load(rules)})
    metrics = json.loads(support.type("fairdraw run --json  # exits 1"))["result"]["metrics"]
    assert [each["name"] for each in metrics if each["verdict"] == "fail"] == ["recall:fraud scorer:intent"]


def test_a_provider_of_your_own(support, fake):
    support.own["http://127.0.0.1:9000/v1"] = fake.url
    support.settings.write_text(next(support.examples("docs/providers.md"))[1])
    support.edit_suite({"target": {"model": "lab/small", "prompt": "{{ question }}"}})
    support.type("export LAB_KEY=another-key")
    fake.usage = (1000, 100)
    assert support.try_one(f"--config {support.settings}")["cost_usd"] == pytest.approx(0.0012)


class Preview(Recorder):
    def answer(self, request):
        return 200, {"reply": {"text": "Deployed"}, "sources": [{"text": "A passage"}]}


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_targets(support):
    with Preview() as preview:
        support.own["https://{{ sha }}.preview.example.com"] = preview.url + "/{{ sha }}"
        python, command, http, conversation = support.follow("docs/targets.md")
    assert (python["text"], command["text"], http["context"]) == ("Hello", "billing", ["A passage"])
    assert conversation["text"] == "Hello"
    support.type("export SEARCH_URL=http://search")
    assert support.try_one(f"--config {support.settings}")["text"] == "http://search"


def test_what_a_repository_may_do(support):
    with Preview() as preview:
        support.own["https://{{ sha }}.preview.example.com"] = preview.url + "/{{ sha }}"
        support.own["[repos.app]"] = f'[repos.app]\nurl = "{support.repo.path}"'
        support.settings.write_text(next(support.examples("docs/operating.md", "toml"))[1])
        [target] = [text for _, text in support.examples("docs/targets.md") if "http:" in text]
        support.edit_suite(yaml.safe_load(target))
        support.repo.commit()
        support.type("export PREVIEW_AUTH=let-me-in")
        assert support.try_one(f"main --repo app --config {support.settings}")["text"] == "Deployed"
    assert preview.requests[0].headers["Authorization"] == "let-me-in"


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
def test_bubblewrap(support):
    support.settings.write_text(blocks("docs/operating.md", "toml")[1][1].replace("app", "local"))
    seen = f"test -e {support.settings} && seen=yes || seen=no"
    reply = f"""read -r case; {seen}; printf '%s {{"output": "%s"}}\\n' "$FAIRDRAW_REPLY" $seen"""
    support.edit_suite({"target": {"command": ["/bin/sh", "-c", reply]}})
    assert support.try_one(f"--config {support.settings}")["text"] == "no"


def test_the_table_of_templates():
    table = (ROOT / "docs/suites.md").read_text().partition("| Template |")[2].partition("\n\n")[0]
    cells = re.findall(r"^\| (`.*?) \| ", table, re.M)
    templates = [each.strip('"').replace("\\|", "|") for cell in cells for each in cell.split("`")[1::2]]
    render = renderer({"messages": [1], "docs": [True], "Best Answer": "A", "answers": "a;b", "count": 2})
    assert list(map(render, templates)) == [[1], "Context: [true]", "A", "A", ["a", "b"], "", [2], "{{ x }}"]


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_prose_exist_with_their_options(page):
    start = r"(?:fairdraw )?" if page == "docs/cli.md" else "fairdraw "
    for text in re.findall(
        rf"`{start}(?!fairdraw)([a-z][a-z-]* [^`]*|(?<=fairdraw )[a-z-]+)`", (ROOT / page).read_text()
    ):
        command, words = cli, text.split()
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in option.opts}
        assert set(re.findall(r"[ \[](--?[a-z][a-z-]*)", text)) <= known, text


@pytest.mark.parametrize("page", PAGES)
def test_every_settings_example_is_valid(page):
    for _, text in blocks(page, "toml"):
        values = tomllib.loads(text)
        for repo in values.get("repos", {}).values():
            repo.setdefault("url", "left out of the example")
        assert Settings.model_validate(values).model_fields_set


@pytest.mark.parametrize("page", PAGES)
def test_every_link_has_its_page_and_heading(page):
    page = ROOT / page
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                anchor
            )
