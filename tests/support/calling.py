"""A `ModelClient` on a simulated provider, with a budget that needs no ledger."""

import contextlib

from workers.budget import NANO, Budget, Grant
from workers.providers.client import ModelClient
from workers.providers.pool import Providers
from workers.providers.settings import ProviderSettings


def ask(text="hi", **more):
    return {"messages": [{"role": "user", "content": text}], **more}


def budget_of(dollars=1000):
    async def grant(need, wish):
        left = round(dollars * NANO) - budget.spend.granted
        return Grant(left) if left >= need else Grant(0, "the budget is spent")

    budget = Budget(grant)
    return budget


def pool_of(fake, *, redis_url=None, concurrency=None, **settings):
    lab = ProviderSettings(**fake.settings(**settings))
    return Providers({"lab": lab}, redis_url=redis_url, concurrency=concurrency)


def caller_on(pool, budget=None, *, job="job", urgent=False):
    return ModelClient(pool, budget or budget_of(), job=job, urgent=urgent)


@contextlib.asynccontextmanager
async def calling(fake, budget=None, **settings):
    async with pool_of(fake, **settings) as pool:
        yield caller_on(pool, budget)
