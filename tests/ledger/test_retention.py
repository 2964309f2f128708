"""What retention drops, and what it must not."""

import pytest
import sqlalchemy as sa

from runner.ledger import blobs, retention, schema
from runner.ledger.spend import DAY
from tests.support.project import Project, rows, steered, suite
from tests.support.provider import FakeProvider
from tests.support.service import Deployment

CODE = suite(target={"python": "app:answer", "sources": ["app.py", "shared.py"]}, repeats=1)


@pytest.fixture
def app(url, tmp_path):
    with FakeProvider(steered) as fake:
        repo = {"url": tmp_path / "app", "run_code": True}
        settings = {"providers": {"lab": fake.settings()}, "repos": {"app": repo}}
        with Deployment(tmp_path, settings, database_url=url) as service:
            yield Project(tmp_path / "app", "app", service, fake)


def prune_after(db, days):
    times = [
        schema.jobs.c.created_at,
        schema.jobs.c.finished_at,
        schema.draws.c.created_at,
        schema.last_used.c.at,
    ]
    with db.write() as tx:
        for column in times:
            tx.execute(column.table.update().values({column: column - days * DAY}))
    retention.prune(db, 30)


def bulky_rows(db):
    with db.read() as tx:
        tables = (schema.blobs, schema.outputs, schema.outcomes, schema.last_used)
        counts = {table.name: tx.scalar(sa.select(sa.func.count()).select_from(table)) for table in tables}
        return counts | {"requests": tx.count(schema.requests.c.body != "null")}


def code(version):
    return {"app.py": f"from shared import WORD\n\ndef answer(case):\n    return WORD  # {version}\n"}


def test_plans_requests_and_sources_do_not_pile_up(db, app, monkeypatch):
    monkeypatch.setattr(retention, "_JOBS_KEPT_WHOLE", 1)
    frozen = app.push(CODE, rows(3), **code(0), **{"shared.py": "WORD = 'right'\n"})
    app.client.post("/v1/reference", {"repo": "app", "sha": frozen, "reason": "Released"})
    first, sizes = app.result(frozen), []
    for version in range(1, 5):
        last = app.result(app.push(**code(version)))
        prune_after(db, 40)
        sizes.append(bulky_rows(db))
    assert sizes[2] == sizes[3]

    old = app.get(f"/v1/jobs/{first['job']}")["result"]
    assert (old["decided"], "retention_days" in old["notes"][-1]) == (first["decided"], True)
    assert "retention_days" in app.client.get(f"/v1/jobs/{first['job']}/case", case="c0").text
    assert app.diff(last, show="all")["cases"][0]["before"]["example"]["text"] == "right"
    assert len(app.get("/v1/export", repo="app")["draws"]) == 5 * 3

    # The reference, the baseline and a version whose sources were dropped can all be drawn further.
    back = app.result(app.push(**code(1)), repeats=2)
    assert (back["mean"], back["baseline"]["repeats"], back["reference"]["repeats"]) == (1, 2, 2)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_pruning_gives_no_second_chance(db, app):
    app.result(app.push(suite(), rows(12)))
    red = app.result(app.propose("pr", suite("break:10")))
    app.result(app.propose("later", suite("v2")))
    prune_after(db, 400)
    app.fake.answer = lambda call: "right"
    app.calls()
    app.switch("pr")
    again = app.result(app.push())
    assert (again["decided"], again["verdict"], app.calls()) == (red["decided"], "fail", {})
    # One more case makes it a new question, which the old scores still answer.
    wider = app.result(app.push(cases=rows(13)))
    assert (wider["verdict"], wider["mean"]) == ("fail", pytest.approx(3 / 13))


def test_nightly_floors_do_not_pile_up(db, app):
    app.push(suite(), rows(1))
    for _ in range(3):
        app.result(kind="noise_floor", repeats=45)
    before = app.result()
    prune_after(db, 40)
    app.calls()
    assert (bulky_rows(db)["outputs"], len(app.get("/v1/export", repo="app")["draws"])) == (100, 100)
    assert (app.result(app.push())["repeats"], app.calls()) == (before["repeats"], {})


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_the_space_of_old_requests_is_freed(db):
    rendered = {blobs.key_of(n): blobs.RenderedRequest(f"c{n}", f'"{"x" * 3000}"', "{}") for n in range(300)}
    blobs.put_requests(db, "app", "fairdraw.yaml", rendered, ())
    prune_after(db, 40)
    with db.read() as tx:
        assert tx.scalar(sa.text("PRAGMA freelist_count")) > 250
