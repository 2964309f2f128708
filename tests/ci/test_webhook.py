import json
import re
import socket
import time
from pathlib import Path

import pytest

from runner import http
from runner.errors import Unavailable
from runner.server.webhook import deliver
from tests.support.github import Recorder

PAYLOAD = {"job": "j1", "alerts": [{"kind": "drift", "message": "é"}]}


@pytest.fixture
def receiver():
    with Recorder() as server:
        yield server


def documented_check():
    page = (Path(__file__).parents[2] / "docs/operating.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(code, names := {})
    return names["is_genuine"]


def test_the_documented_check_accepts_only_a_fresh_untouched_delivery(receiver, monkeypatch):
    deliver(receiver.url, "secret", PAYLOAD)
    [request], is_genuine = receiver.requests, documented_check()
    assert json.loads(request.body) == PAYLOAD
    assert is_genuine("secret", request.headers, request.body)
    assert not is_genuine("other", request.headers, request.body)
    assert not is_genuine("secret", request.headers, request.body + b" ")
    assert not is_genuine("secret", {}, request.body)
    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    assert not is_genuine("secret", request.headers, request.body)


def test_retries_carry_one_delivery_id(receiver):
    receiver.faults = [(503, {}), (429, {})]
    deliver(receiver.url, "secret", PAYLOAD)
    deliver(receiver.url, "secret", PAYLOAD)
    deliver(receiver.url, "secret", PAYLOAD | {"job": "j2"})
    *same, other = [request.headers["X-Fairdraw-Delivery"] for request in receiver.requests]
    assert same == [same[0]] * 4
    assert other != same[0]


@pytest.mark.parametrize(("status", "tries"), [(500, 4), (404, 1), (307, 1), (302, 1)])
def test_a_refusal_is_bounded_and_hides_the_address(receiver, status, tries):
    receiver.faults = [(status, {}, {"Location": f"{receiver.url}/moved"})] * 10
    with pytest.raises(Unavailable, match=rf"^the webhook answered {status}$"):
        deliver(f"{receiver.url}/hidden-path", "secret", PAYLOAD)
    assert [request.path for request in receiver.requests] == ["/hidden-path"] * tries


def test_a_receiver_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(http, "DEADLINE_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unavailable, match="no reply"):
        deliver(f"http://127.0.0.1:{silent.getsockname()[1]}", "secret", PAYLOAD)


def test_nothing_goes_unsigned(receiver):
    with pytest.raises(Unavailable, match="secret is empty"):
        deliver(receiver.url, "", PAYLOAD)
    assert receiver.requests == []
