import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.servers import free_port


@pytest.fixture
def remote(fairdraw, service, monkeypatch):
    monkeypatch.chdir(service.repo.path)
    return lambda *args, role="admin", **env: fairdraw(*args, **service.remote_env(role) | env)


@contextmanager
def stand_in(*replies):
    """Something else at the address: a proxy, or the wrong server. Gives its URL and the paths asked for."""
    asked, left = [], list(replies)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            asked.append(self.path.partition("?")[0])
            status, body = left.pop(0)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def test_a_ci_token_gets_the_verdict_and_the_whole_report(remote, service):
    ran = remote("run", "bad", "--repo", "app", role="ci")
    assert ran.code == 1
    assert "q3" in ran.out and f"{service.url}/jobs/" in ran.out
    assert not (service.repo.path / ".fairdraw").exists()


def test_the_revision_defaults_to_the_checkouts_head(remote, service):
    job = remote("run", "--json", FAIRDRAW_REPO="app").json
    assert (job["sha"], job["working_tree"]) == (service.repo.git("rev-parse", "HEAD"), False)


def test_gitlab_names_the_repository_commit_and_merge_request(remote, service):
    sha = service.repo.git("rev-parse", "bad")
    gitlab = {"CI_PROJECT_PATH": "acme/app", "CI_COMMIT_SHA": sha, "CI_MERGE_REQUEST_IID": "4"}
    job = remote("run", "--json", CI="true", GITLAB_CI="true", **gitlab).json
    assert (job["repo"], job["sha"], job["pr"]) == ("app", sha, "!4")


def test_a_command_gives_the_same_on_the_ledger_and_over_http(remote, fairdraw, service):
    job = remote("run", "bad", "--repo", "app", "--json").json["id"]
    for command in (["show", job], ["show", job, "q1"], ["diff", job], ["check", "bad", "--repo", "app"]):
        assert (
            remote(*command, "--json").json == fairdraw(*command, "--json", "--config", service.config).json
        )
    assert remote("export", "--repo", "app", role="viewer").out.count("\n") >= 36


def test_a_token_made_on_the_ledger_works_until_it_is_revoked(remote, fairdraw, service):
    create = ("token", "create", "robot", "--role", "ci", "--config", service.config, "--repo")
    assert fairdraw(*create, "misspelt").code == 2
    token = fairdraw(*create, "app").out
    assert remote("jobs", FAIRDRAW_TOKEN=token).code == 0
    assert "needs the role admin" in remote("token", "list", FAIRDRAW_TOKEN=token).err
    assert "robot" in remote("token", "list").out and "robot" in remote("token", "revoke", "robot").out
    refused = remote("jobs", FAIRDRAW_TOKEN=token)
    assert refused.code == 2 and "revoked" in refused.err


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({"FAIRDRAW_TOKEN": ""}, "FAIRDRAW_TOKEN"),
        ({"FAIRDRAW_TOKEN": "secret\nX-Other: 1"}, "FAIRDRAW_TOKEN"),
        ({"FAIRDRAW_URL": "127.0.0.1"}, "--url"),
        ({"FAIRDRAW_URL": "http://me:secret@127.0.0.1"}, "--url"),
        ({}, "--repo"),
    ],
)
def test_what_is_missing_is_named_and_no_secret_is_repeated(remote, env, named):
    ran = remote("run", **env)
    assert ran.code == 2 and named in ran.err and "secret" not in ran.err


def test_a_redirect_is_not_followed(remote):
    with stand_in((302, b"")) as (url, asked):
        ran = remote("jobs", "--url", url)
    assert (ran.code, asked) == (2, ["/v1/jobs"]) and "redirects" in ran.err


def test_another_servers_page_is_not_a_result(remote):
    with stand_in((200, b"<html>Sign in</html>")) as (url, _):
        ran = remote("run", "--repo", "app", "--url", url)
    assert ran.code == 2 and "check --url" in ran.err


def test_a_read_is_repeated_after_a_bad_gateway_and_a_decision_is_not(remote):
    with stand_in((502, b"<html>"), (200, b'{"jobs": [], "next": null}'), (504, b"")) as (url, asked):
        assert remote("jobs", "--url", url).code == 0
        assert remote("epoch", "--repo", "app", "--reason", "Outage", "--url", url).code == 2
    assert asked == ["/v1/jobs", "/v1/jobs", "/v1/epochs"]


def test_a_proxy_is_used_but_not_for_loopback_and_netrc_is_not(remote, tmp_path):
    (tmp_path / ".netrc").write_text("default login me password mine\n")
    with stand_in((200, b'{"jobs": [], "next": null}')) as (proxy, asked):
        env = {"http_proxy": proxy.removeprefix("http://"), "HOME": tmp_path}
        assert remote("jobs", "--url", "http://fairdraw.invalid", **env).code == 0
        assert remote("jobs", **env).code == 0
    assert asked == ["http://fairdraw.invalid/v1/jobs"]


def test_a_service_that_stays_down_is_2(remote, monkeypatch):
    monkeypatch.setattr("runner.cli.remote._FIRST_CONTACT_SECONDS", 0.2)
    ran = remote("jobs", "--url", f"http://127.0.0.1:{free_port()}")
    assert ran.code == 2 and "connection refused" in ran.err
