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
from tests.support.service import Client


class Visitor:
    """A browser's part in signing in, by hand."""

    def __init__(self, site, token):
        self.client, self.origin, self.cookie = Client(site.service.port), site.service.url, ""
        self.token = token

    def post(self, path, headers=None, **form):
        usual = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": self.cookie}
        sent = {"Origin": self.origin} if headers is None else headers
        return self.client.request("POST", path, urlencode(form), usual | sent)

    def sign_in(self):
        self.cookie = self.post("/sign-in", token=self.token).headers["Set-Cookie"].partition(";")[0]
        return self

    def get(self, path):
        return self.client.request("GET", path, headers={"Cookie": self.cookie})


def signed_in(site, role="viewer", repo=None, name=None):
    return Visitor(site, site.service.token(role, repo, name)).sign_in()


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
    assert "support" in own.get("/").text and "support" not in other.get("/").text.partition("<main")[2]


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


def test_sign_in_leads_nowhere_else(site):
    visitor = Visitor(site, site.service.token("viewer"))
    for elsewhere in ("//x.invalid", "/\\x.invalid", "https://x.invalid", "/\t/x.invalid", "/a\r\nX: y"):
        assert visitor.post("/sign-in", token=visitor.token, next=elsewhere).headers["Location"] == "/"


def test_bad_addresses_get_a_page_that_names_the_cause(site):
    visitor, job = signed_in(site), f"/jobs/{site.failed}"
    for path, status, cause in [
        ("/jobs/ffffffff", 404, "ffffffff"),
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
            reply = await client.get("/", headers={"Cookie": f"fairdraw_{client.port}={key}"})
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
