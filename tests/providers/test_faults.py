import asyncio
import random
import socket
import time
from email.utils import formatdate

import pytest

from tests.support.calling import ask, budget_of, calling
from tests.support.provider import Answer, Drip, FakeProvider, Hang, Reset, Status
from tests.support.servers import free_port
from workers.errors import CaseFailed, Halt

KEY = "sk-live-0123456789"


def error(status, message="no", **fields):
    return Status(status, {"error": {"message": message, **fields}})


def gemini_quota(period, delay):
    rpc, quota = "type.googleapis.com/google.rpc", f"GenerateRequestsPer{period}PerProjectPerModel"
    details = [
        {"@type": f"{rpc}.QuotaFailure", "violations": [{"quotaId": quota}]},
        {"@type": f"{rpc}.RetryInfo", "retryDelay": delay},
    ]
    return Status(429, [{"error": {"code": 429, "message": "You exceeded your quota", "details": details}}])


def first(*faults):
    left = iter(faults)
    return lambda call: next(left, "ok")


async def failure(fake, kind, budget=None, **settings):
    async with calling(fake, budget, **settings) as caller:
        with pytest.raises(kind) as caught:
            await caller.chat("lab/small", ask())
    return caught.value


@pytest.mark.parametrize(
    "fault",
    [
        *map(Status, [408, 409, 429, 498, 499, 500, 503, 529]),
        Status(502, "<html>Bad gateway</html>"),
        Status(402, headers={"Retry-After": "0.01"}),
        Status(400, headers={"x-should-retry": "true"}),
        Status(429, headers={"Retry-After": "nan", "retry-after-ms": "soon"}),
        Status(200),
        Status(200, {"choices": []}),
        *(Answer("part", finish_reason=end) for end in ("error", "abort", "insufficient_system_resource")),
        Status(200, {"choices": [{"message": {"content": 5}}]}),
        Status(200, b'{"choices": [{"message": {"content": "It says insufficient_quota'),
        Status(200, b"[" * 100_000),
        Status(200, b"null"),
        Reset(),
    ],
)
async def test_interference_is_retried_and_never_an_answer(fake, fault):
    fake.answer, budget = first(fault, fault), budget_of()
    async with calling(fake, budget) as caller:
        assert (await caller.chat("lab/small", ask())).text == "ok"
    assert (fake.total, budget.spend.calls, budget.spend.retries) == (3, 3, 2)


@pytest.mark.parametrize("fault", [Hang(), Drip(0.02)])
async def test_the_deadline_covers_the_whole_call(fake, fault):
    fake.answer = lambda call: fault
    halt = await failure(fake, Halt, timeout=0.15, attempts=2)
    assert halt.cause == "outage"
    assert "did not finish within 0.15 s (gave up after 2 attempts)" in str(halt)


@pytest.mark.parametrize("attempts", [1, 4])
async def test_retries_are_bounded(fake, attempts):
    fake.answer = lambda call: error(503, "overloaded")
    halt = await failure(fake, Halt, attempts=attempts)
    assert (halt.cause, fake.total) == ("outage", attempts)
    assert "lab/small answered HTTP 503: overloaded" in str(halt)


async def test_a_provider_that_stays_down_is_given_up_before_each_calls_attempts_end(fake, monkeypatch):
    monkeypatch.setattr("workers.providers.route._DOWN_SECONDS", 0)
    fake.answer = lambda call: Status(503)
    async with calling(fake) as caller:
        halts = await asyncio.gather(
            *(caller.chat("lab/small", ask()) for _ in range(20)), return_exceptions=True
        )
    assert {halt.cause for halt in halts} == {"outage"}
    assert fake.total < 20 * 4


async def test_an_unreachable_provider_costs_nothing(fake):
    budget = budget_of()
    halt = await failure(fake, Halt, budget, base_url=f"http://127.0.0.1:{free_port()}/v1", attempts=3)
    assert (halt.cause, budget.spend.used, budget.spend.calls, budget.spend.retries) == ("outage", 0, 0, 0)
    assert "cannot reach provider lab" in str(halt)


async def test_no_call_gives_up_when_three_in_ten_fail(fake):
    chance = random.Random(1)
    faults = [Status(429), Status(500), Reset()]
    fake.answer = lambda call: chance.choice(faults) if chance.random() < 0.3 else call.prompt
    async with calling(fake) as caller:
        replies = await asyncio.gather(*(caller.chat("lab/small", ask(str(n))) for n in range(300)))
    assert [reply.text for reply in replies] == [str(n) for n in range(300)]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (error(401), "account"),
        (error(402), "account"),
        (error(403), "account"),
        (error(429, type="insufficient_quota"), "account"),
        (error(200, code="project_spend_limit_exceeded"), "account"),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), "account"),
        (error(400, "Your credit balance is too low"), "account"),
        (error(400, "You have reached your specified API usage limits."), "account"),
        (error(400, "You have reached your specified workspace API usage limits."), "account"),
        (error(400, "This organization has been disabled."), "account"),
        (Status(400, [{"error": {"message": "API key not valid."}}]), "account"),
        (gemini_quota("Day", "3s"), "account"),
        (Status(403, {"code": "permission-denied", "error": "Access to the endpoint is denied"}), "account"),
        (error(404), "gone"),
        (error(400, code="model_not_found"), "gone"),
        (Status(429, headers={"Retry-After": "86400"}), "outage"),
        (Status(429, headers={"Retry-After": formatdate(time.time() + 86400, usegmt=True)}), "outage"),
        (Status(500, headers={"x-should-retry": "false"}), "outage"),
    ],
)
async def test_some_errors_stop_the_job_at_once(fake, fault, cause):
    fake.answer = lambda call: fault
    assert ((await failure(fake, Halt)).cause, fake.total) == (cause, 1)


@pytest.mark.parametrize(
    "fault",
    [
        error(400, code="context_length_exceeded"),
        error(400, "prompt is too long: 250000 tokens"),
        error(400, "request (9000 tokens) exceeds the available context size"),
        error(400, code="content_filter"),
        error(403, "Your input was flagged"),
        Status(403, {"code": "permission-denied", "error": "Content violates usage guidelines."}),
        error(500, "error parsing tool call: raw='insufficient_quota]', err=invalid character"),
        error(500, "Failed to parse tool call arguments as JSON"),
        error(413),
        error(400, "Unsupported parameter: temperature"),
        Status(422, {"error": {"message": "bad"}, "input": "insufficient_quota"}),
    ],
)
async def test_other_errors_fail_one_case_for_free(fake, fault):
    fake.answer, budget = lambda call: fault, budget_of()
    failed = await failure(fake, CaseFailed, budget)
    assert (failed.status, fake.total, budget.spend.used) == (fault.status, 1, 0)
    assert b'"error"' in failed.raw


async def test_filtered_output_fails_its_case_and_is_charged(fake):
    fake.answer, budget = lambda call: Answer("", finish_reason="content_filter"), budget_of()
    await failure(fake, CaseFailed, budget)
    assert budget.spend.used == fake.bill > 0


@pytest.mark.parametrize("end", ["content_filter: OTHER", "function_call_filter: MALFORMED_FUNCTION_CALL"])
async def test_a_filtered_or_cut_off_choice_with_no_message_is_not_drawn_again(fake, end):
    ends = [end, "length"]
    fake.answer = first(*(Status(200, {"choices": [{"finish_reason": end}]}) for end in ends))
    async with calling(fake) as caller:
        with pytest.raises(CaseFailed, match="withheld"):
            await caller.chat("lab/small", ask())
        reply = await caller.chat("lab/small", ask(params={"max_tokens": 9}))
    assert (reply.text, reply.finish_reason, fake.total) == ("", "length", 2)


async def test_an_oversized_reply_is_not_read_to_its_end(fake, monkeypatch):
    monkeypatch.setattr("workers.providers.pool.MAX_REPLY_BYTES", 2**20)
    fake.answer = lambda call: "x" * 2**21
    assert "over 1 MiB" in str(await failure(fake, CaseFailed))


@pytest.mark.parametrize(
    "fault",
    [
        Status(503, headers={"Retry-After": "0.3"}),
        Status(503, headers={"retry-after-ms": "300", "Retry-After": "900"}),
        gemini_quota("Minute", "0.3s"),
    ],
)
async def test_retry_after_is_honoured(fake, fault):
    fake.answer = first(fault)
    async with calling(fake) as caller:
        await caller.chat("lab/small", ask())
    assert fake.timestamps[1] - fake.timestamps[0] >= 0.3


async def test_a_closed_budget_ends_a_back_off(fake):
    budget = budget_of()
    fake.answer = lambda call: Status(500)
    call = asyncio.create_task(failure(fake, Halt, budget, backoff=1000))
    while not fake.total:
        await asyncio.sleep(0.01)
    budget.close(Halt("stopped", "cancelled"))
    assert ((await call).cause, fake.total) == ("stopped", 1)


@pytest.mark.parametrize("status", [200, 400, 401, 404, 500])
async def test_an_echoed_key_is_scrubbed(fake, status):
    fake.answer = lambda call: error(status, "x" * 370 + call.headers["authorization"])
    failed = await failure(fake, (Halt, CaseFailed), api_key=KEY, attempts=1)
    shown = f"{failed!r} {vars(failed)} {failed.__context__!r}"
    assert "[secret]" in shown
    assert KEY[:8] not in shown


@pytest.mark.parametrize("login", ["ada:hunter2", "http://ada:hunter2/x", "http://ada:hunter2"])
async def test_a_proxys_password_is_never_shown(fake, monkeypatch, login):
    closed = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("https_proxy", f"{login}@{closed}")
    monkeypatch.setenv("no_proxy", "")
    halt = await failure(fake, Halt, base_url=f"https://{closed}/v1", attempts=1)
    assert ("cannot reach" if login == "http://ada:hunter2" else "HTTPS_PROXY") in str(halt)
    assert "hunter2" not in str(halt)


async def test_a_key_in_the_address_is_not_shown(fake, monkeypatch):
    monkeypatch.setattr("workers.providers.pool._CONNECT_SECONDS", 0.05)
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"https://127.0.0.1:{silent.getsockname()[1]}/v1?code={KEY}"
        halt = await failure(fake, Halt, base_url=address, attempts=1)
    assert "no connection within" in str(halt) and KEY not in str(halt)


async def test_a_redirect_is_not_followed(fake):
    with FakeProvider() as elsewhere:
        fake.answer = lambda call: Status(307, headers={"Location": f"{elsewhere.url}/messages"})
        halt = await failure(fake, Halt, protocol="anthropic", api_key=KEY)
    assert (halt.cause, elsewhere.total) == ("gone", 0)
