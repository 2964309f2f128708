"""The queue on arq.

An arq job only hands a batch id to the worker, and ends. The work is held by leases in the ledger, so
arq's own lock, which outlives a killed worker and cannot be renewed, never holds anything up.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import orjson
from arq import ArqRedis
from arq.worker import Worker, func
from redis.asyncio import ConnectionPool
from redis.exceptions import RedisError

from workers.queue import POLL_SECONDS, Ticket, job_of

log = logging.getLogger(__name__)

_QUEUE = "fairdraw:batches"
# How many tickets of a job were taken. It names the next one, so arq refuses a second while one waits.
_TAKEN = "fairdraw:taken:{}"
# Marks a ticket as just offered, since the reconciler offers every waiting job again and again.
_OFFERED = "fairdraw:offered:{}"
_OFFER_SECONDS = 10
_TICKET_SECONDS = 3600
_RECONNECT_SECONDS = 0.5


class ArqQueue:
    def __init__(self, url: str) -> None:
        # redis-py reads the URL, since arq's own reader drops TLS options and percent escapes.
        pool = ConnectionPool.from_url(url, socket_timeout=5, socket_connect_timeout=5)
        self._redis = ArqRedis(pool, orjson.dumps, orjson.loads, default_queue_name=_QUEUE)

    async def put(self, tickets: Sequence[Ticket]) -> None:
        if not tickets:
            return
        jobs = [job_of(ticket.batch) for ticket in tickets]
        try:
            taken = await self._redis.mget([_TAKEN.format(job) for job in jobs])
            ids = [f"{job}-{int(count or 0)}" for job, count in zip(jobs, taken, strict=True)]
            offered = await self._redis.mget([_OFFERED.format(id) for id in ids])
            for (batch, rank), id, recent in zip(tickets, ids, offered, strict=True):
                if not recent:
                    due = datetime.fromtimestamp(rank, UTC)
                    await self._redis.enqueue_job(
                        "take", batch, _job_id=id, _defer_until=due, _expires=_TICKET_SECONDS
                    )
                    await self._redis.set(_OFFERED.format(id), 1, ex=_OFFER_SECONDS)
        except (RedisError, OSError) as error:
            log.warning("cannot enqueue: %s", error)

    async def consume(self, take: Callable[[str], None], has_room: Callable[[], bool]) -> None:
        async def hand_over(ctx: dict[Any, Any], *args: Any, **kwargs: Any) -> None:
            taken = _TAKEN.format(job_of(*args))
            try:
                await self._redis.incr(taken)
                await self._redis.expire(taken, 2 * _TICKET_SECONDS)
            finally:
                take(*args)
                worker.allow_pick_jobs = has_room()

        while True:
            worker = Worker(
                [func(hand_over, name="take")],
                queue_name=_QUEUE,
                redis_pool=self._redis,
                handle_signals=False,
                max_jobs=4,
                job_timeout=5,
                keep_result=0,
                poll_delay=POLL_SECONDS,
                job_serializer=orjson.dumps,
                job_deserializer=orjson.loads,
            )
            polling = asyncio.create_task(worker.async_run())
            try:
                while not polling.done():
                    worker.allow_pick_jobs = has_room()
                    await asyncio.wait([polling], timeout=POLL_SECONDS)
                polling.result()
            except (RedisError, OSError) as error:
                log.warning("the queue is unreachable: %s", error)
                await asyncio.sleep(_RECONNECT_SECONDS)
            finally:
                polling.cancel()
                await asyncio.gather(polling, *worker.tasks.values(), return_exceptions=True)

    async def close(self) -> None:
        await self._redis.aclose(close_connection_pool=True)
