"""The manual's settings for each cloud, and tokens that expire while a job runs."""

import asyncio
import contextlib
import json
import os
import re
import tomllib
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.calling import ask, budget_of, caller_on
from tests.support.provider import Status
from tests.support.provider_clouds import FakeClouds
from tests.support.repos import ScratchRepo
from tests.support.service import cli, write_settings
from workers import redaction
from workers.errors import CaseFailed, Halt
from workers.providers import tokens
from workers.providers.pool import Providers
from workers.providers.settings import ProviderSettings, resolve_providers

MANUAL = (Path(__file__).parents[2] / "docs" / "providers.md").read_text()
TABLES = tomllib.loads(re.search(r"## Clouds.*?```toml(.*?)```", MANUAL, re.S)[1])["providers"]
LOOPBACK_ONLY = """
import sys

def guard(event, arguments):
    host = {"socket.getaddrinfo": lambda: arguments[0], "socket.connect": lambda: arguments[1][0]}.get(event)
    if host and host() != "127.0.0.1":
        raise SystemExit(f"a test may not reach {host()}")

sys.addaudithook(guard)
"""


@pytest.fixture
def clouds():
    with FakeClouds() as fake:
        fake.expire()
        yield fake


@pytest.fixture
def login(clouds, tmp_path):
    """A command that prints the token which the file holds, and counts its runs."""

    class Login:
        command = ("sh", "-c", f"cd {tmp_path}; echo >> runs; . ./answer")

        def answer(self, script):
            (tmp_path / "answer").write_text(script)

        def expire(self):
            self.answer(f"echo {clouds.expire()}")

        @property
        def runs(self):
            return len((tmp_path / "runs").read_text())

    (made := Login()).expire()
    return made


def table_of(clouds, name, login=None):
    table = TABLES[name] | {"backoff": 0.002, "prices": {"small": clouds.price}}
    table["base_url"] = table["base_url"].replace("https:/", clouds.origin)
    if login:
        table |= {"api_key_env": None, "token_from": None, "token_command": list(login.command)}
    return table


@contextlib.asynccontextmanager
async def calling(clouds, name, login=None, budget=None):
    providers = resolve_providers({name: ProviderSettings(**table_of(clouds, name, login))}, os.environ)
    async with Providers(providers, redis_url=None, concurrency=None) as pool:
        yield caller_on(pool, budget)


def service_account(clouds, folder):
    pem = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    account = {
        "type": "service_account",
        "project_id": "acme",
        "client_email": "evals@acme.example",
        "private_key": rsa.generate_private_key(65537, 2048).private_bytes(*pem).decode(),
        "token_uri": f"{clouds.origin}/google",
    }
    (folder / "account.json").write_text(json.dumps(account))
    return folder / "account.json"


@pytest.mark.parametrize("name", ["azure", "bedrock", "vertex"])
async def test_a_clouds_own_library_renews_the_token(clouds, name, tmp_path, monkeypatch):
    # Each library gets one explicit login, so that it never goes looking for an instance's metadata.
    explicit = {
        "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
        "IDENTITY_ENDPOINT": f"{clouds.origin}/entra",
        "IDENTITY_HEADER": "simulated",
        "AWS_ACCESS_KEY_ID": "simulated",
        "AWS_SECRET_ACCESS_KEY": "simulated",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOOGLE_APPLICATION_CREDENTIALS": service_account(clouds, tmp_path),
        "NO_GCE_CHECK": "true",
    }
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    for variable in list(os.environ):
        monkeypatch.delenv(variable)
    for variable, value in (explicit | {"HOME": tmp_path, "PYTHONPATH": tmp_path}).items():
        monkeypatch.setenv(variable, str(value))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "left-over-key")
    async with calling(clouds, name) as caller:
        for _ in range(2):
            monkeypatch.setenv("AWS_SESSION_TOKEN", clouds.expire())
            assert (await caller.chat(f"{name}/small", ask())).text == "ok"
    assert (clouds.total, clouds.billed.total()) == (3, 2)


@pytest.mark.parametrize("name", TABLES)
async def test_calls_in_flight_share_one_renewal(clouds, login, name, monkeypatch):
    monkeypatch.setenv("ACME_SUBSCRIPTION", "subscribed-0123")
    budget = budget_of()
    async with calling(clouds, name, login, budget) as caller:
        for _ in range(3):
            login.expire()
            replies = await asyncio.gather(*(caller.chat(f"{name}/small", ask()) for _ in range(8)))
            assert [reply.text for reply in replies] == ["ok"] * 8
    assert (login.runs, budget.spend.calls, budget.spend.used) == (3, 24, clouds.bill)


async def test_an_apps_claude_calls_reach_vertex(clouds, login):
    model = "vertex-claude/claude-sonnet-4-5@20250929"
    async with calling(clouds, "vertex-claude", login) as caller:
        assert b"message_stop" in (await caller.forward(model, "messages", ask(stream=True), {})).raw
        assert b"input_tokens" in (await caller.forward(model, "count_tokens", ask(), {})).raw
        await caller.chat("vertex-claude/../odd?name", ask())
    assert list(clouds.calls) == ["claude-sonnet-4-5@20250929", "../odd?name"]


async def test_an_old_token_is_replaced_unasked_or_kept_if_that_fails(clouds, login, monkeypatch):
    monkeypatch.setattr(tokens, "_RENEW_SECONDS", 0)
    async with calling(clouds, "azure", login) as caller:
        for change in (login.expire, login.expire, lambda: login.answer("exit 1")):
            change()
            await caller.chat("azure/small", ask())
    assert (login.runs, clouds.total) == (3, 3)


async def test_a_login_that_has_worked_may_have_a_bad_moment(clouds, login, monkeypatch):
    async with calling(clouds, "azure", login) as caller:
        await caller.chat("azure/small", ask())
        login.answer(f"[ $(wc -l < runs) -gt 3 ] && echo {clouds.expire()}")
        assert (await caller.chat("azure/small", ask())).text == "ok"
        monkeypatch.setattr(tokens, "_PATIENCE_SECONDS", 0)
        clouds.expire()
        login.answer("exit 1")
        with pytest.raises(Halt, match="exited with code 1"):
            await caller.chat("azure/small", ask())


@pytest.mark.parametrize(
    ("script", "text", "requests"),
    [
        ("echo Zq81hT0kenX99; echo 'Run az login. Sent Zq81hT0kenX99' >&2; exit 1", "Run az login", 0),
        ("""echo '{"accessToken":"Zq81hT0kenX99"}'""", "the token alone", 0),
        ("true", "the token alone", 0),
        ("sleep 30", "did not finish", 0),
        ("echo Zq81hT0kenX99-refused", "HTTP 401", 2),
    ],
)
async def test_a_login_that_does_not_work_stops_the_job(clouds, login, monkeypatch, script, text, requests):
    monkeypatch.setattr(tokens, "_COMMAND_SECONDS", 0.1 if "sleep" in script else 60)
    login.answer(script)
    async with calling(clouds, "azure", login) as caller:
        with pytest.raises(Halt, match=text) as caught:
            await caller.chat("azure/small", ask())
    assert (caught.value.cause, clouds.total) == ("account", requests)
    assert "Zq81hT0kenX99" not in str(caught.value)


async def test_a_refused_prompt_is_not_sent_again_with_a_new_token(clouds, login):
    clouds.answer = lambda call: Status(403, {"error": {"message": "Your input was flagged"}})
    async with calling(clouds, "azure", login) as caller:
        with pytest.raises(CaseFailed):
            await caller.chat("azure/small", ask())
    assert (login.runs, clouds.total) == (1, 1)


def test_only_the_latest_tokens_are_looked_for():
    for number in range(100):
        redaction.register_token("in-use-token")
        redaction.register_token(f"token-{number:03}")
    assert redaction.redact("token-000 token-099 in-use-token") == "token-000 [secret] [secret]"


APP = """
import json, os, urllib.request

def answer(case):
    body = json.dumps({"model": "small", "messages": [{"role": "user", "content": "hi"}]}).encode()
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key)
    seen = urllib.request.urlopen(request).read().decode() + str(os.environ)
    return seen + seen[::-1]  # backwards too, which nothing would cut out later
"""


def test_an_app_runs_through_a_companys_gateway_and_no_secret_is_left_behind(clouds, login, tmp_path):
    used = [clouds.token, "subscribed-by-ada", "Xk29fj3Lq0Zp77"]

    def echo(call):
        if clouds.billed.total() == 2:
            login.expire()
            used.append(clouds.token)
        return str(dict(call.headers))

    clouds.answer = echo
    table = table_of(clouds, "company", login)
    table["headers"] = table["headers"] | {"X-Route": used[2]}
    repos = {"local": {"url": ".", "gateway": {"openai": "company"}}}
    config = write_settings(tmp_path / "settings.toml", {"providers": {"company": table}, "repos": repos})
    suite = {
        "name": "app",
        "target": {"python": "app:answer", "concurrency": 1},
        "scorers": [{"type": "contains", "value": "'x-team': 'support'"}],
        "cases": [{"id": f"c{n}", "n": n} for n in range(5)],
        "repeats": 1,
    }
    repo = ScratchRepo(tmp_path / "app")
    repo.commit({"app.py": APP, "fairdraw.yaml": json.dumps(suite)})
    env = {"FAIRDRAW_CONFIG": config, "ACME_SUBSCRIPTION": used[1]}
    ran = cli("run", "--json", cwd=repo.path, env=env)
    assert (ran.code, ran.json["result"]["mean"], login.runs) == (0, 1, 2), ran.err
    assert {call.headers["ocp-apim-subscription-key"] for call in clouds.requests} == {used[1]}
    shown = ran.out + ran.err + cli("export", cwd=repo.path, env=env).out
    stored = b"".join(path.read_bytes() for path in (repo.path / ".fairdraw").glob("ledger.db*"))
    assert "Bearer [secret]" in shown
    for secret in (*used, *(each[::-1] for each in used)):
        assert secret not in shown and secret.encode() not in stored
