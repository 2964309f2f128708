"""A job's budget, and whether its models can be called."""

from runner.errors import BadInput
from runner.ledger.spend import nanos
from runner.plan.commits import Revision
from runner.plan.model import CANDIDATE, OLD_INSTRUMENT, Plan
from runner.service import Service
from runner.settings import RepoSettings
from workers.providers.settings import check_model

DEFAULT_BUDGET_USD = 10.0


def budget_for(settings: RepoSettings, revision: Revision, asked: float | None, *, admin: bool) -> int:
    """In nanodollars. Anyone may go below the trusted branch's budget, and only an admin above it."""
    # A suite that the trusted branch lacks is its own policy, and must not set its own limit.
    vouched = revision.working_tree or revision.on_trusted or revision.policy is not revision.own
    trusted = revision.policy.suite.budget_usd if vouched else None
    limit = next(usd for usd in (trusted, settings.job_budget_usd, DEFAULT_BUDGET_USD) if usd is not None)
    if admin and asked is not None:
        limit = asked
    wanted = revision.own.suite.budget_usd if asked is None else asked
    return nanos(min(usd for usd in (wanted, limit, settings.job_budget_usd) if usd is not None))


def vet_models(service: Service, plan: Plan) -> None:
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
