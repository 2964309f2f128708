"""Readiness and Prometheus metrics. These come from the ledger, so any process reports for the fleet."""

from collections.abc import Iterator
from typing import get_args

import redis
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from runner.api.models import Readiness
from runner.ledger.marks import totals
from runner.ledger.spend import dollars
from runner.service import Service
from runner.views.base import JobState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_REDIS_SECONDS = 0.5


def readiness(service: Service) -> Readiness:
    """Only the ledger decides: without Redis, jobs are still accepted and read, and wait for it."""
    service.db.ping()
    url = service.settings.redis_url
    return Readiness(redis=_answers(url) if url else None)


def _answers(url: str) -> bool:
    timeouts = {"socket_timeout": _REDIS_SECONDS, "socket_connect_timeout": _REDIS_SECONDS}
    try:
        with redis.Redis.from_url(url, **timeouts) as client:
            return bool(client.ping())
    except redis.RedisError:
        return False


class _Ledger(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        with self._service.db.read() as tx:
            now = totals(tx)
        jobs = GaugeMetricFamily("fairdraw_jobs", "Jobs, by state", labels=["state"])
        for state in get_args(JobState):
            jobs.add_metric([state], now.jobs_by_state.get(state, 0))
        yield jobs
        yield GaugeMetricFamily("fairdraw_queue_depth", "Batches waiting for a worker", now.batches_waiting)
        yield GaugeMetricFamily("fairdraw_batches_leased", "Batches that workers hold", now.batches_leased)
        yield CounterMetricFamily("fairdraw_calls", "Model calls", now.calls)
        yield CounterMetricFamily("fairdraw_retries", "Model calls that were retries", now.retries)
        yield CounterMetricFamily("fairdraw_spend_usd", "Spend on model calls", dollars(now.cost))
        yield CounterMetricFamily("fairdraw_lease_expiries", "Leases that ran out", now.lease_expiries)


def metrics_text(service: Service) -> bytes:
    return generate_latest(_Ledger(service))
