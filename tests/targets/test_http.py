import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from runner.suites.templates import renderer
from workers.errors import CaseFailed, Halt
from workers.targets import retries
from workers.targets.concurrency import TimedOut
from workers.targets.registry import target_for
from workers.targets.settings import Access

SHA = "ab" * 20


@pytest.fixture
async def site(bench):
    """Gives its `replies` in turn, and the last one from then on."""
    site = SimpleNamespace(seen=[], replies=[{"text": "ok"}], versions=[])

    async def handle(request):
        if request.path == "/version":
            version = site.versions.pop(0)
            return web.Response(status=version) if isinstance(version, int) else web.json_response(version)
        site.seen.append((request, await request.json() if request.can_read_body else None))
        reply = site.replies[min(len(site.seen), len(site.replies)) - 1]
        if reply == "reset":
            request.transport.abort()
        if reply == "hang":
            await asyncio.Future()
        if isinstance(reply, web.Response):
            return reply
        if isinstance(reply, int):
            return web.Response(status=reply, text=str(request.headers), headers={"location": "/elsewhere"})
        return web.Response(text=reply) if isinstance(reply, str) else web.json_response(reply)

    async with RawTestServer(handle) as server:
        site.url = str(server.make_url("")).rstrip("/")
        bench.allow(http=[{"url": site.url}])
        yield site


async def test_case_text_stays_text_in_body_and_address(bench, site):
    text = 'say "hi"\n\\ ../?a=b#c&d {{ sha }}'
    http = {"url": site.url + "/{{sha}}/ask?q={{ q }}", "body": {"q": "Q: {{ q }}", "n": "{{ n }}"}}
    async with bench.open({"http": http}, sha=SHA) as app:
        assert await app.text(q=text, n=3, sha="from the case") == "ok"
    request, body = site.seen[0]
    assert (request.path, dict(request.query), body) == (
        f"/{SHA}/ask",
        {"q": text},
        {"q": f"Q: {text}", "n": 3},
    )


@pytest.mark.parametrize("name", ["user_question", "case['User Question']"])
def test_a_field_is_encoded_in_an_address_by_any_of_its_names(name):
    fields = {"User Question": "a&b=c#d"}
    spec = target_for({"http": {"url": f"https://app.test/?q={{{{ {name} }}}}"}})
    assert spec.request(renderer(fields), fields)["url"] == "https://app.test/?q=a%26b%3Dc%23d"


def test_only_an_address_with_the_sha_draws_any_commit():
    fixed, moving = (target_for({"http": {"url": f"https://app.test/{end}"}}) for end in ("ask", "{{sha}}"))
    assert (fixed.draws_any_commit, moving.draws_any_commit) == (False, True)
    assert moving.request(renderer({"q": 1}), {"q": 1}) == {
        "url": "https://app.test/{{ sha }}",
        "body": {"q": 1},
    }


async def test_a_fixed_address_must_show_its_commit_before_any_request(bench, site):
    site.versions = [{"commit": "cd" * 20}, {"commit": SHA[:6]}, 404]
    asks = {"version_path": "/version"}
    for http, said in [({}, "set `version_path`"), (asks, "Deploy"), (asks, "Deploy"), (asks, "HTTP 404")]:
        async with bench.open({"http": {"url": site.url, **http}}, sha=SHA) as app:
            with pytest.raises(Halt, match=said):
                await app.draw()
    assert site.seen == []


@pytest.mark.parametrize("reply", ["from another commit", 500])
async def test_nothing_counts_once_another_commit_is_deployed(bench, site, reply):
    site.replies, site.versions = ["ours", reply], [{"commit": SHA}, 503, f"v2-g{SHA[:7]}", "cd" * 20]
    async with bench.open({"http": {"url": site.url, "version_path": "/version"}}, sha=SHA) as app:
        assert await app.text() == "ours"
        with pytest.raises(Halt, match="does not name commit"):
            await app.draw()


async def test_a_reply_that_names_another_commit_stops_the_job(bench, site):
    site.replies = [web.Response(text="ok", headers={"Fairdraw-Commit": sha}) for sha in (SHA, "cd" * 20)]
    async with bench.open({"http": {"url": site.url + "/{{ sha }}"}}, sha=SHA) as app:
        assert await app.text() == "ok"
        with pytest.raises(Halt, match="Fairdraw-Commit"):
            await app.draw()


async def test_a_local_run_takes_the_users_word_for_their_own_app_and_says_so(bench, site, caplog):
    bench.allow(own_machine=True)
    async with bench.open({"http": {"url": site.url}}, sha=SHA) as app:
        assert [await app.text(), await app.text()] == ["ok", "ok"]
    assert caplog.text.count("counts for the files under test") == 1


def test_the_version_path_is_no_part_of_a_draws_key():
    spec = target_for({"http": {"url": "https://app.test/ask", "version_path": "/version"}})
    assert spec.request(renderer({}), {}) == {"url": "https://app.test/ask", "body": {}}


def test_a_case_cannot_add_a_header():
    spec = target_for({"http": {"url": "https://app.test", "headers": {"X-User": "{{ user }}"}}})
    with pytest.raises(ValueError, match="X-User"):
        spec.request(renderer({"user": "a\r\nX-Admin: 1"}), {})


@pytest.mark.parametrize("context", ["$.docs[*].body", "$.docs.*.body"])
async def test_paths_pick_the_parts_of_a_reply(bench, site, context):
    docs = [{"body": "one"}, {"body": "two"}]
    site.replies = [
        {"a": ["null"], "docs": docs, "use": {"input_tokens": 4}},
        {"a": [None]},
        {"a": []},
        "<html>",
    ]
    http = {"url": site.url, "output": "$.a[0]", "context": context, "usage": "$.use"}
    async with bench.open({"http": http}) as app:
        output = (await app.draw()).output
        assert (output.text, output.context, output.input_tokens) == ("null", ["one", "two"], 4)
        assert await app.text() == ""
        assert "nothing at $.a[0]" in await app.failure()
        assert "not usable JSON" in await app.failure()


async def test_outages_are_retried(bench, site):
    site.replies = [429, 502, 503, 504, "reset", "plain text"]
    async with bench.open({"http": {"url": site.url}}) as app:
        assert await app.text() == "plain text"


@pytest.mark.parametrize(
    ("reply", "outcome", "calls"),
    [
        (503, "outage", retries.ATTEMPTS),
        (401, "account", 1),
        (307, "gone", 1),
        (500, CaseFailed, 1),
        (404, CaseFailed, 1),
        ("hang", TimedOut, 1),
        pytest.param("x" * 5 * 2**20, CaseFailed, 1, id="huge"),
    ],
)
async def test_what_follows_a_failure(bench, site, reply, outcome, calls):
    site.replies = [reply]
    async with bench.open({"http": {"url": site.url}, "timeout": 0.5 if reply == "hang" else 30}) as app:
        [error] = await app.all([{}])
    assert (error.cause if isinstance(error, Halt) else type(error), len(site.seen)) == (outcome, calls)


async def test_a_secret_header_goes_to_its_address_and_is_never_stored(bench, site, monkeypatch):
    monkeypatch.setenv("APP_AUTH", "Bearer very-secret-token")
    bench.allow(
        http=[{"url": site.url}, {"url": f"{site.url}/private", "headers_env": {"Authorization": "APP_AUTH"}}]
    )
    site.replies = [500]
    async with bench.open({"http": {"url": site.url + "/{{ path }}"}}) as app:
        errors = [(await app.all([{"path": path}]))[0] for path in ("private", "privateer")]
    assert [request.headers.get("authorization") for request, _ in site.seen] == [
        "Bearer very-secret-token",
        None,
    ]
    assert b"[secret]" in errors[0].raw and "very-secret" not in str(errors[0])


async def test_the_worker_checks_the_address_too(bench, site):
    bench.allow(http=[])
    async with bench.open({"http": {"url": site.url}}) as app:
        with pytest.raises(Halt, match="not allowed"):
            await app.draw()
    assert site.seen == []


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://app.test/v1", True),
        ("https://APP.test:443/v1/ask?q=1", True),
        ("https://{{ sha }}.preview.test/ask", True),
        ("https://main.preview.test/ask", False),
        ("http://app.test/v1", False),
        ("https://app.test:8443/v1", False),
        ("https://app.test.other.test/v1", False),
        ("https://app.test/v10", False),
        ("https://app.test/v1/../admin", False),
        ("https://app.test/v1/%2e%2e/admin", False),
        ("https://app.test/v1/..%2Fadmin", False),
    ],
)
def test_allowed_addresses(url, allowed):
    access = Access(http=[{"url": "https://app.test/v1/"}, {"url": "https://{{sha}}.preview.test"}])
    spec = target_for({"http": {"url": url}})
    request = spec.request(renderer({}), {})
    spec.check_allowed(Access.local(), request)
    if allowed:
        spec.check_allowed(access, request)
    else:
        with pytest.raises(ValueError, match="not allowed"):
            spec.check_allowed(access, request)
