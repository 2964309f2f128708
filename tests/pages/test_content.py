"""What the pages say after a change of judge, reference, quarantine list or case."""

import json
import re

import pytest

from runner.ledger import jobs
from tests.pages.site import signed_in
from tests.support.project import JUDGE, files, rows, suite
from tests.support.servers import until


@pytest.fixture(scope="module")
def viewer(site):
    return signed_in(site)


def test_drift_raises_a_banner_and_one_webhook_until_the_reference_is_moved(site, viewer):
    app, path = site.project("drift"), "/suite?repo=drift"

    def set_reference(sha):
        assert (
            app.client.post("/v1/reference", {"repo": app.name, "sha": sha, "reason": "Good"}).status == 200
        )

    set_reference(app.push(suite(), rows(24)))
    assert app.result()["alerts"] == [] and "Needs attention" not in viewer.words(path)
    results = [app.result(app.push(suite(f"break:{broken}"))) for broken in (1, 2, 3, 4)]
    assert {result["verdict"] for result in results} == {"pass"}
    app.result(kind="noise_floor", repeats=2)
    assert viewer.words(path).count("The mean is 0.167 below the reference") == 1

    until(lambda: site.webhook.requests)
    with site.service.ledger() as service:

        def all_sent():
            with service.db.read() as tx:
                return not jobs.with_alerts_due(tx, 0)

        until(all_sent)
    (sent,) = [json.loads(request.body) for request in site.webhook.requests]
    first = next(result for result in results if result["alerts"])
    assert first is not results[-1] and (sent["job"], sent["alerts"]) == (first["job"], first["alerts"])

    set_reference("main")
    assert "Needs attention" not in viewer.words(path) and "+0.000 from the reference" in viewer.words(path)
    set_reference(app.propose("aside", suite("break:0")))
    assert "not yet compared with the reference" in viewer.words(path)


def test_a_judge_that_its_provider_changed_is_blamed_on_no_commit(site, viewer):
    app = site.project("judge")
    for changes in (files(suite(scorers=[JUDGE]), rows(2)), {}):  # in one second, as after a rebase
        app.commit(changes, "Long ago", "--date=2020-01-01T00:00:00")
    app.git("rebase", "--quiet", "--root", "--committer-date-is-author-date")
    old = app.git("rev-parse", "HEAD~")
    app.result(old)
    app.result()
    site.model.judge_build = "judge-2"
    moved = app.result(app.push(suite("v2", scorers=[JUDGE])))
    app.result(old)  # an old commit, measured again under the new judge
    series = app.get("/v1/suite", repo=app.name)["series"]
    assert [(point["job"], point["restart_cause"]) for point in series if point["restart"]] == [
        (moved["job"], "judge")
    ]
    words = viewer.words("/suite?repo=judge")
    assert "No commit caused this" in words and "changed the scoring set-up" not in words


def test_the_overdue_banner_follows_the_list_and_long_lists_have_pages(site, viewer):
    app, path = site.project("quarantine"), "/suite?repo=quarantine"

    def listed(*numbers):
        entries = [
            {"case": f"c{n}", "owner": "ada", "reason": "odd", "review_by": "2020-01-01"} for n in numbers
        ]
        return {"q.yaml": json.dumps(entries)}

    app.push(suite(quarantine="q.yaml", repeats=1), rows(24), **listed(0))
    app.result(kind="noise_floor", repeats=2)
    assert "overdue: c0." in viewer.words(path)
    app.push(**listed(*range(1, 23)))
    app.result(app.propose("any"), pr="1")  # the trusted branch's new commit has no job of its own
    assert "overdue: c1, c2," in viewer.words(path) and not re.search(r"\bc0\b", viewer.words(path))
    following = re.search(r'href="([^"#]+)#quarantine">Next', viewer.get(path).text)[1]
    assert "21 to 22 of 22" in viewer.words(following.replace("&amp;", "&"))


def test_a_job_keeps_its_own_cases_and_names_the_source_files_that_changed(site, viewer):
    app = site.project("code")
    code = suite(target={"python": "bot:answer", "sources": ["*.py"]}, repeats=1)
    app.push(code, rows(1, expected="one"), **{"bot.py": "answer = lambda case: 'right'", "same.py": ""})
    first = app.result()["job"]
    edited = {"bot.py": "answer = lambda case: 'right again'"}
    second = app.result(app.push(None, rows(1, expected="two"), **edited))["job"]
    fields = [app.get(f"/v1/jobs/{job}/case", case="c0")["fields"] for job in (first, second)]
    assert [each["expected"] for each in fields] == ["one", "two"]
    assert "Cases changed. Source files: bot.py " in viewer.words(f"/jobs/{second}")
    assert "The cases cannot be compared" in viewer.words(f"/jobs/{second}?against={first}")


def test_each_row_of_the_score_table_has_its_own_interval(site, viewer):
    table = re.search(
        r'id="scores".*?<tbody>(.*?)</tbody>', viewer.get(f"/jobs/{site.failed}").text, re.DOTALL
    )
    figures = [list(map(float, re.findall(r"-?\d\.\d{3}", row))) for row in table[1].split("</tr>")[:-1]]
    assert len(figures) == 5
    for value, low, high, wide_low, wide_high in figures:
        assert wide_low <= low < value < high <= wide_high


def test_reasons_that_differ_only_in_what_they_quote_are_one_group(site):
    app = site.project("reasons")
    scorers = [{"type": "contains", "value": "{{ part }}"}]
    cases = [row | {"part": part} for row, part in zip(rows(4), ["ri", "gh", "ht", "r"], strict=True)]
    app.push(suite(scorers=scorers), cases)
    job = app.result(app.propose("bad", suite("break:4", scorers=scorers)))["job"]
    assert app.get(f"/v1/jobs/{job}/groups")["reasons"] == [
        {"reason": "contains: lacks …", "cases": ["c0", "c1", "c2"]}
    ]


def test_a_comparison_has_its_table_plot_and_cases_side_by_side(site, viewer):
    variants = [{"name": name, "set": {"target.system": f"Be {name}."}} for name in ("kind", "brief")]
    body = {"repo": "app", "sha": "main", "variants": variants, "limit": 6, "repeats": 1}
    job = site.repo.client.wait(site.repo.client.post("/v1/trials", body).json)
    words = viewer.words(f"/jobs/{job['id']}")
    for part in ("2. brief 0.167 -0.833", "disagree on 5 cases", "take 30 days", "take 14 days", "best of 2"):
        assert part in words
    assert viewer.get(f"/jobs/{job['id']}").text.partition('tradeoff">')[2].count("<circle") == 2
