import re
from urllib.parse import urlencode

import aiohttp
import pytest
import sqlalchemy as sa
from aiohttp import web
from aiohttp.test_utils import TestClient as AsyncClient
from aiohttp.test_utils import TestServer as AsyncServer

from runner.ledger import schema, tokens
from runner.pages.app import add_pages, local_pages
from runner.service import Service
from runner.settings import Settings
from tests.pages.site import Visitor, signed_in
from tests.support.project import rows, suite


def paths(site):
    return [f"/jobs/{site.failed}", f"/jobs/{site.failed}/case?case=plan-1", "/suite?repo=app", "/?repo=app"]


def test_every_page_needs_a_session(site):
    stranger = Visitor(site, "fd_wrong")
    refused = stranger.post("/sign-in", token=stranger.token)
    assert refused.status == 401 and "Set-Cookie" not in refused.headers and "fd_wrong" not in refused.text
    stranger.cookie = f"fairdraw_{site.service.port}={site.service.client().token}"
    for path in paths(site):
        assert stranger.get(path).headers["Location"] == f"/sign-in?{urlencode({'next': path})}"


def test_a_token_sees_nothing_of_another_repository(site):
    own, other = signed_in(site, repo="app"), signed_in(site, repo="other")
    for path in [*paths(site), f"/?before={site.failed}"]:
        assert (own.get(path).status, other.get(path).status) == (200, 404)
    assert "support" in own.get("/").text and "support" not in other.words("/")
    assert "daily budget" in own.words("/") and "daily budget" not in other.words("/")


def test_a_ci_token_sees_jobs_but_no_suites_as_in_the_api(site):
    ci = signed_in(site, "ci")
    assert [ci.get(path).status for path in paths(site)] == [200, 200, 403, 200]
    assert "/suite?" not in ci.get("/").text + ci.get(f"/jobs/{site.failed}").text


def test_signing_out_and_revoking_each_end_a_session(site):
    leaving = signed_in(site, name="leaving")
    staying = Visitor(site, leaving.token).sign_in()
    leaving.post("/sign-out")
    assert (leaving.get("/").status, staying.get("/").status) == (303, 200)
    assert site.service.client().post("/v1/tokens/leaving/revoke").status == 200
    assert staying.get("/").status == 303


def test_the_cookie_is_guarded_and_neither_it_nor_the_ledger_holds_the_token(site):
    visitor = Visitor(site, site.service.token("viewer"))
    behind_tls = {"Origin": "https://evals.example", "Sec-Fetch-Site": "same-origin"}
    cookie = visitor.post("/sign-in", behind_tls, token=visitor.token).headers["Set-Cookie"]
    assert {"HttpOnly", "Secure", "SameSite=Lax"} <= set(cookie.split("; "))
    with site.service.ledger() as service, service.db.read() as tx:
        stored = str(tx.execute(sa.select(schema.sessions)).all())
    assert stored != "[]"
    assert all(form not in cookie + stored for form in (visitor.token, visitor.token.encode().hex()))
    assert re.search("=([^;]+)", cookie)[1] not in stored


@pytest.mark.parametrize(
    "headers",
    [{}, {"Origin": "null"}, {"Origin": "http://elsewhere.invalid"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_forms_from_other_sites_are_refused(site, headers):
    visitor = signed_in(site)
    assert visitor.post("/sign-in", headers, token=visitor.token).status == 403
    assert visitor.post("/sign-out", headers).status == 403
    assert visitor.get("/").status == 200


def test_only_an_admin_of_its_repository_decides_on_a_job_and_only_from_these_pages(site):
    admin, recorded = signed_in(site, "admin"), site.service.client().get("/v1/audit").json["decisions"]
    refused = [(signed_in(site), 403), (signed_in(site, "admin", "other"), 404), (Visitor(site, ""), 303)]
    for form in ("override", "cancel", "reference"):
        path = f"/jobs/{site.failed}/{form}"
        for visitor, status in refused:
            assert visitor.post(path, reason="Mine").status == status
        for headers in ({}, {"Origin": "http://elsewhere.invalid"}, {"Sec-Fetch-Site": "same-site"}):
            assert admin.post(path, headers, reason="Mine").status == 403
        assert [admin.post(path, reason="x" * size).status for size in (2001, 40_000)] == [422, 413]
        assert admin.get(f"{path}?reason=Mine").status == 404
    assert "Reason" in admin.post(f"/jobs/{site.failed}/override", reason=" ").text.partition("<main")[2]
    since = site.service.client().get("/v1/audit").json["decisions"]
    assert not {each["kind"] for each in since if each not in recorded} & {"override", "cancel", "reference"}


def test_any_unique_start_names_a_job(site):
    api, jobs = site.service.client(), []
    app = site.project("lists")
    app.push(suite(), rows(1))
    while len({job[0] for job in jobs}) == len(jobs):
        jobs.append(app.result(app.commit())["job"])
    shared = api.get(f"/v1/jobs/{jobs[-1][0]}")
    assert shared.status == 422 and "several jobs start with" in shared.json["error"]
    every = [job["id"] for job in api.get("/v1/jobs", limit=500).json["jobs"]]
    length = next(n for n in range(1, 17) if sum(job.startswith(site.failed[:n]) for job in every) == 1)
    assert api.get(f"/v1/jobs/{site.failed[:length].upper()}").json["id"] == site.failed
    assert site.service.client("viewer", "other").get(f"/v1/jobs/{jobs[-1][0]}").status == 404


def test_sign_in_leads_nowhere_else(site):
    visitor = Visitor(site, site.service.token("viewer"))
    for elsewhere in ("//x.invalid", "/\\x.invalid", "https://x.invalid", "/\t/x.invalid", "/a\r\nX: y"):
        assert visitor.post("/sign-in", token=visitor.token, next=elsewhere).headers["Location"] == "/"


def test_bad_addresses_get_a_page_that_names_the_cause(site):
    visitor, job = signed_in(site), f"/jobs/{site.failed}"
    for path, status, cause in [
        ("/jobs/ffffffff", 404, "ffffffff"),
        ("/job/<b>", 404, "/job/&lt;b&gt;"),
        ("/chosen?abc=on", 422, "two jobs"),
        ("/suite?repo=app&restarts=x", 422, "restarts"),
        (f"{job}?against=ffffffff", 404, "ffffffff"),
        ("/jobs/%00", 422, "id"),
        (f"{job}?offset=-1", 422, "offset"),
        (f"{job}?show=best", 422, "show"),
        (f"{job}/case?case=%3Cb%3E", 404, "&lt;b&gt;"),
        ("/suite?repo=app&suite=none.yaml", 404, "none.yaml"),
    ]:
        reply = visitor.get(path)
        assert (reply.status, reply.headers.get_content_type()) == (status, "text/html"), path
        assert cause in reply.text.partition("<main")[2]
        policy = reply.headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )


def test_paging_reaches_every_case_once(site):
    visitor, path, seen = signed_in(site), f"/jobs/{site.failed}?show=all", []
    while path:
        html = visitor.get(path).text
        seen += re.findall(r"<h3><a href=\"([^\"]+)", html)
        following = re.search(r'href="([^"#]+)#cases">Next', html)
        path = following and following[1].replace("&amp;", "&")
    assert len(seen) == len(set(seen)) == 30


async def test_a_session_holds_in_another_process(site):
    key = signed_in(site).cookie.partition("=")[2]
    with site.service.ledger() as service:
        app = web.Application()
        add_pages(app, service)
        async with AsyncClient(AsyncServer(app)) as client:
            reply = await client.get("/?repo=app", headers={"Cookie": f"fairdraw_{client.port}={key}"})
            assert "Shorten it" in await reply.text()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


@pytest.fixture
async def viewer(tmp_path, database_url):
    with Service(Settings(data_dir=tmp_path, database_url=database_url)) as service:
        app, link = local_pages(service)
        async with AsyncClient(AsyncServer(app), cookie_jar=aiohttp.CookieJar(unsafe=True)) as client:
            yield client, link


async def test_the_local_link_signs_one_browser_in_once(viewer):
    client, link = viewer
    for path in ("/", "/enter", "/enter?code=guess"):
        assert (await client.get(path)).url.path == "/sign-in"
    for _ in range(2):
        assert "No jobs yet" in await (await client.get(link)).text()
    client.session.cookie_jar.clear()
    assert (await client.get(link)).url.path == "/sign-in"


async def test_a_session_expires(viewer, monkeypatch):
    client, link = viewer
    monkeypatch.setattr(tokens, "SESSION_SECONDS", 0)
    [cookie] = (await client.get(link, allow_redirects=False)).cookies.values()
    assert (await client.get("/", headers={"Cookie": f"{cookie.key}={cookie.value}"})).url.path == "/sign-in"


def test_a_sign_in_drops_the_expired_sessions(site, monkeypatch):
    with site.service.ledger() as service:
        live = tokens.start_session(service.db, "live")
        with monkeypatch.context() as patch:
            patch.setattr(tokens, "SESSION_SECONDS", -1)
            tokens.start_session(service.db, "expired")
        tokens.start_session(service.db, "new")
        with service.db.read() as tx:
            assert tx.scalar(sa.select(sa.func.min(schema.sessions.c.until))) > tx.now
        assert tokens.session_token(service.db, live) == "live"
