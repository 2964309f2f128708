import html
import json
import logging
import sqlite3
from urllib.parse import quote, quote_plus

import pytest

from runner.server.daemons import log_as_json
from tests.support.project import files, rows, suite
from tests.support.repos import ScratchRepo
from tests.support.service import cli, write_settings
from workers import redaction
from workers.errors import Halt
from workers.redaction import redact

TOKEN = 'Zq7/Lm+9"é\\ <x>Tr4il'


@pytest.fixture(autouse=True)
def none_registered(monkeypatch):
    monkeypatch.setattr(redaction, "_registered", {})


@pytest.mark.parametrize(
    "spell",
    [
        str,
        quote,
        quote_plus,
        html.escape,
        lambda text: quote(quote(text, safe="")),
        lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
        lambda text: json.dumps(json.dumps(text))[3:-3],
        lambda text: repr(text.encode())[2:-1],
    ],
)
def test_every_spelling_is_cut(spell):
    redaction.register(TOKEN)
    assert redact({"a": [f"<{spell(TOKEN)}>", 1]}) == {"a": ["<[secret]>", 1]}
    assert redact(b"\xff" + spell(TOKEN).encode()) == b"\xff[secret]"


@pytest.mark.parametrize(
    ("name", "value", "left"),
    [
        ("DB_PASSWORD", "swordfish", "[secret]"),
        ("VENDOR", "9fK2mQ8xLp4Zr7Tn", "[secret]"),
        ("DATABASE_URL", "postgresql://app:p%40ss-word@db/shop", "postgresql://app:[secret]@db/shop"),
        ("SEARCH_URL", "https://s.test/?api_key=opensesame&v=2", "https://s.test/?api_key=[secret]&v=2"),
        ("HOOK_URL", "https://h.test/services/x8Kq2Lm9Zt4Rw7Yp", "https://h.test/services/[secret]"),
        ("STORE", "Server=db;Password=swordfish;", "Server=db;Password=[secret];"),
        (
            "ACCOUNT",
            '{"kind": "robot", "private_key": "swordfish"}',
            '{"kind": "robot", "private_key": "[secret]"}',
        ),
    ],
)
def test_the_secret_part_of_a_variable_is_cut(name, value, left):
    redaction.register_variable(name, value)
    assert redact(value) == left


@pytest.mark.parametrize("value", ["9fK2mQ8xLp4Zr7Tn,x8Kq2Lm9Zt4Rw7Yp", "admin:x8Kq2Lm9Zt4Rw7Yp"])
def test_one_key_of_several_is_cut(value):
    redaction.register_variable("API_KEYS", value)
    assert redact("bad key x8Kq2Lm9Zt4Rw7Yp") == "bad key [secret]"


def test_harmless_values_stay():
    harmless = {
        "AWS_REGION": "ap-southeast-2",
        "WHERE": "europe-west4",
        "STAGE": "production",
        "LLM": "meta-llama/Llama-3.1-70B-Instruct",
        "MAX_TOKENS": "100000",
        "BUCKET": "acme-docs-7f3a9c2b",
        "AUTH_MODE": "managed",
        "AUTH_PROVIDER": "google",
        "TOKEN_BUDGET": "200000",
        "COOKIE_DOMAIN": "example.com",
        "GREETING": "Hello! Need something?",
        "ASSISTANT_ID": "asst_9fK2mQ8xLp4Zr7Tn",
        "SEARCH_URL": "https://a1b2c3d4e5.search.test:9200/products?limit=10",
        "DATABASE_URL": "postgresql://postgres:postgres@db/shop",
    }
    for name, value in harmless.items():
        redaction.register_variable(name, value)
    assert redact(harmless) == harmless


def test_logs_are_cleared(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    log_as_json()
    logging.captureWarnings(False)
    redaction.register(TOKEN)
    logging.getLogger("workers").error("failed", exc_info=KeyError(TOKEN))
    assert json.loads(capsys.readouterr().err)["exception"] == "KeyError: '[secret]'"


async def test_no_part_of_a_secret_is_left_where_a_message_is_shortened(bench, monkeypatch):
    monkeypatch.setenv("INDEX_TOKEN", "Q" * 300 + "Z")
    bench.allow(pass_env=["INDEX_TOKEN"])
    async with bench.python("import os\nanswer = lambda _: {}[os.environ['INDEX_TOKEN'] * 99]") as app:
        assert "QQ" not in await app.failure()
    with pytest.raises(Halt, match=r"\[secret\]") as caught:
        async with bench.python("", setup="echo $INDEX_TOKEN; false"):
            pass
    assert "QQ" not in str(caught.value)


async def test_the_agents_sdk_sends_no_traces_past_the_gateway(bench):
    async with bench.python(
        "import os\nanswer = lambda _: os.getenv('OPENAI_AGENTS_DISABLE_TRACING')"
    ) as app:
        assert await app.text() == "1"


LEAKY = """
import os, urllib.parse
SAID = " ".join([urllib.parse.quote(os.environ["DATABASE_URL"]), os.environ["REGION"], open(%r).read()])
def answer(case):
    if case["question"] == "case-0":
        raise ValueError(SAID)
    return {"text": SAID, "context": [SAID], "tool_calls": [{"name": "f", "arguments": {SAID: SAID}}]}
def score(output, case):
    return {"score": "eu-central-1" in output["text"], "reason": SAID}
"""


def test_no_secret_reaches_the_ledger_or_a_report(tmp_path):
    repo = ScratchRepo(tmp_path / "repo")
    described = suite(target={"python": "app:answer"}, scorers=[{"type": "python", "function": "app:score"}])
    key_file = tmp_path / "key"
    key_file.write_text("providers-own-key")
    repo.commit(files(described, rows(4)) | {"app.py": LEAKY % str(key_file)})
    passed = {"DATABASE_URL": "postgresql://app:sword/fish@db/shop", "REGION": "eu-central-1"}
    local = {"url": ".", "pass_env": list(passed)}
    config = write_settings(tmp_path / "settings.toml", {"repos": {"local": local}})
    env = passed | {"OPENAI_API_KEY": key_file.read_text(), "FAIRDRAW_CONFIG": config}
    ran = cli("run", "--json", cwd=repo.path, env=env)
    assert ran.json["result"]["mean"] == 0.75
    ledger = sqlite3.connect(repo.path / ".fairdraw/ledger.db")
    stored = repr([ledger.execute(f"select * from {table}").fetchall() for table in ("outputs", "scores")])
    ledger.close()
    assert "app%3A[secret]%40db/shop eu-central-1 [secret]" in stored
    assert not any(part in stored + ran.out + ran.err for part in ("sword", "providers-own-key"))
