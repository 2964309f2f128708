"""A job's budget, and whether its models can be called and priced."""

from typing import NamedTuple

from runner.errors import BadInput
from runner.ledger.spend import nanos
from runner.plan.model import BASELINE, CANDIDATE, OLD_INSTRUMENT, Plan
from runner.service import Service
from runner.settings import RepoSettings
from workers.providers.settings import check_model, price_of

DEFAULT_BUDGET_USD = 10.0


class JobBudget(NamedTuple):
    amount: int
    strict: bool  # somebody set it, so a call that has no price cannot be made


def budget_for(settings: RepoSettings, *asked: float | None) -> JobBudget:
    """The first of `asked` that is set, held to the settings."""
    cap = settings.job_budget_usd
    chosen = next((amount for amount in (*asked, cap) if amount is not None), None)
    amount = DEFAULT_BUDGET_USD if chosen is None else chosen if cap is None else min(chosen, cap)
    return JobBudget(nanos(amount), chosen is not None or settings.daily_budget_usd is not None)


def vet_models(service: Service, plan: Plan, budget: JobBudget) -> None:
    """Refuse what the candidate cannot call. Any other side then falls back on its stored draws."""
    for name, side in plan.sides.items():
        called = side.judges if name in OLD_INSTRUMENT or not plan.repeats else side.models + side.judges
        for model in called:
            try:
                check_model(service.providers, model)
            except ValueError as error:
                if name == CANDIDATE:
                    raise BadInput(str(error)) from None
                side.problem = side.problem or str(error)
                continue
            if budget.strict and not side.problem and price_of(service.providers, model) is None:
                provider, _, short = model.partition("/")
                unpriced = (
                    f"{model} has no known price, so a dollar budget cannot be held. Set "
                    f'`prices."{short}"` under [providers.{provider}] in the settings, or remove the budget.'
                )
                if name in (CANDIDATE, BASELINE):
                    raise BadInput(unpriced)
                side.problem = unpriced
