"""How the limits share, pace and adapt, on a virtual clock."""

import asyncio
import random

import pytest

from tests.limits.virtual import Fleet, Provider, now, run
from workers.limits.share import ProviderLimits


def busy(provider, limits, seconds, workers=4):
    """Keep a fleet busy, and give the calls a second that the provider accepted."""

    async def scenario():
        Fleet(provider, limits, workers).start()
        await asyncio.sleep(seconds)
        return provider.rate(seconds)

    return run(scenario())


@pytest.mark.parametrize("slots", [1, 3, 32])
def test_concurrency_is_used_and_never_exceeded(slots):
    provider = Provider(latency=0.5)
    assert busy(provider, ProviderLimits(slots), 20) >= 0.9 * slots / 0.5
    assert provider.peak == slots


@pytest.mark.parametrize("per_second", [2, 10, 100])
def test_a_known_rate_is_used_and_holds_in_every_second(per_second):
    provider = Provider(per_second, latency=0.1)
    assert busy(provider, ProviderLimits(64, per_second * 60), 10) >= 0.95 * per_second
    assert provider.rejected == 0


def test_a_token_rate_follows_the_reported_usage():
    provider = Provider(tokens=(400, 1600))
    busy(provider, ProviderLimits(64, None, 1_200_000), 60, workers=2)
    assert 0.95 * 1_200_000 <= sum(tokens for _, tokens in provider.accepted) <= 1_200_000


def test_one_trip_to_the_store_serves_many_calls():
    async def scenario():
        fleet = Fleet(Provider(latency=0.02), ProviderLimits(64, 120_000), workers=1)
        await fleet.start(calls=2000)
        return fleet.links[0].trips

    assert run(scenario()) < 2000 / 5


@pytest.mark.parametrize("retry_after", [0, 1])
def test_an_unknown_rate_is_found(retry_after):
    provider = Provider(50, latency=0.1, retry_after=retry_after)
    assert busy(provider, ProviderLimits(32), 50, workers=2) >= 0.8 * 50
    assert provider.rejected_share < 0.05


@pytest.mark.parametrize("retry_after", [0, 1])
@pytest.mark.parametrize("per_second", [2, 5])
def test_a_low_unknown_rate_is_found(per_second, retry_after):
    provider = Provider(per_second, latency=0.1, retry_after=retry_after)

    async def scenario():
        Fleet(provider, ProviderLimits(8), workers=2).start()
        await asyncio.sleep(5)
        provider.rejected = 0  # the first burst
        await asyncio.sleep(85)
        return provider.rate(85)

    assert run(scenario()) >= 0.75 * per_second
    assert provider.rejected_share < 0.1


def test_the_rate_recovers_when_the_limit_lifts():
    async def scenario():
        provider = Provider(10)
        Fleet(provider, ProviderLimits(32), workers=1).start()
        await asyncio.sleep(20)
        provider.per_second = 1000
        await asyncio.sleep(35)
        return provider.rate(5)

    assert run(scenario()) >= 0.9 * 32 / 0.5


@pytest.mark.parametrize(("noise", "latency", "seconds"), [(0.1, 1, 30), (0.1, 5, 120), (0.3, 3, 90)])
def test_429s_that_load_does_not_cause_leave_the_rate_alone(noise, latency, seconds):
    provider = Provider(noise=noise, latency=latency, chance=random.Random(2))
    assert busy(provider, ProviderLimits(64), seconds, workers=1) >= 0.8 * 64 / latency


def test_a_dead_workers_slots_come_back():
    async def scenario():
        fleet = Fleet(provider := Provider(), ProviderLimits(8), workers=2)
        doomed = fleet.start("doomed", on=[0])
        await asyncio.sleep(1)
        fleet.links[0].cut = True
        doomed.cancel()
        fleet.start(on=[1])
        await asyncio.sleep(6)
        held_back = provider.in_flight
        await asyncio.sleep(1.5)
        return held_back, provider.in_flight

    held_back, later = run(scenario())
    assert (held_back, later >= 7) == (0, True)


def test_a_worker_cut_off_from_the_store_stops_before_its_slots_are_taken():
    async def scenario():
        fleet = Fleet(provider := Provider(), ProviderLimits(8), workers=2)
        fleet.start()
        await asyncio.sleep(1)
        fleet.links[0].cut = True
        await asyncio.sleep(12)
        return provider.peak, provider.rate(4)

    peak, rate = run(scenario())
    assert peak == 8
    assert rate > 13


@pytest.mark.parametrize("limits", [ProviderLimits(16), ProviderLimits(64, 6000)], ids=["slots", "rate"])
@pytest.mark.parametrize("workers", [[0], [1, 2]], ids=["same worker", "other workers"])
def test_jobs_share_evenly(limits, workers):
    async def scenario():
        fleet = Fleet(Provider(latency=0.2), limits, workers=3)
        fleet.start("first", on=[0])
        fleet.start("second", on=workers)
        await asyncio.sleep(6)
        return fleet.provider.by_job

    calls = run(scenario())
    assert calls["first"] / calls.total() == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("limits", [ProviderLimits(16), ProviderLimits(64, 3000)], ids=["slots", "rate"])
@pytest.mark.parametrize("workers", [[0], [1]], ids=["same worker", "another worker"])
def test_an_urgent_job_hardly_waits_for_others(limits, workers):
    async def scenario(behind):
        fleet = Fleet(Provider(latency=0.3), limits, workers=2)
        if behind:
            fleet.start("noise floor", on=[0])
            await asyncio.sleep(1)
        began = now()
        await fleet.start("pull request", on=workers, calls=120, urgent=True)
        return now() - began

    assert run(scenario(behind=True)) <= 1.25 * run(scenario(behind=False))
