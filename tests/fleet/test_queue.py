"""The queue on a real Redis."""

import asyncio

import pytest
from redis.asyncio import ConnectionPool

from runner.settings import load_settings
from workers.arq_queue import ArqQueue
from workers.queue import Ticket


async def test_a_job_has_one_ticket_waiting_and_another_once_that_is_taken(redis_url):
    queue, other, taken = ArqQueue(redis_url), ArqQueue(redis_url), asyncio.Queue()
    await queue.put([Ticket("late-1", 20), Ticket("early-1", 10), Ticket("early-2", 10)])
    await other.put([Ticket("late-2", 20)])
    room = False
    consuming = asyncio.create_task(other.consume(taken.put_nowait, lambda: room))
    await asyncio.sleep(0.15)
    assert taken.empty()
    room = True
    async with asyncio.timeout(8):
        assert {await taken.get(), await taken.get()} == {"early-1", "late-1"}
        await queue.put([Ticket("early-3", 10)])
        assert await taken.get() == "early-3"
    consuming.cancel()
    await asyncio.wait([consuming])
    await queue.close()
    await other.close()
    assert taken.empty()


@pytest.mark.parametrize(
    ("query", "checked"),
    [("", True), ("?db=1", True), ("?ssl_check_hostname=false", False), ("?ssl_cert_reqs=none", False)],
)
def test_tls_checks_the_host_name_unless_told_not_to(query, checked):
    url = load_settings(None, {"FAIRDRAW_REDIS_URL": f"rediss://127.0.0.1:6380{query}"}).redis_url
    assert ConnectionPool.from_url(url).make_connection().ssl_context.get().check_hostname is checked
