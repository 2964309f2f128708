"""Prometheus metrics. They are read from the ledger, so any API process reports for the whole fleet."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from runner.ledger.marks import totals
from runner.ledger.spend import dollars
from runner.service import Service
from runner.views.base import State

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Ledger(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        with self._service.db.read() as tx:
            now = totals(tx)
        jobs = GaugeMetricFamily("fairdraw_jobs", "Jobs, by state", labels=["state"])
        for state in get_args(State):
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
