"""The step after each round: load the job's state, call `advance`, and store what it returns."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from math import ceil

import numpy as np

from runner.errors import Unavailable
from runner.evaluate.advance import advance
from runner.evaluate.state import Conclusion, Need, NoResult, State
from runner.jobs.load import load_state
from runner.ledger import batches, draws, jobs, results
from runner.ledger.batches import ACTIVE, NewBatch
from runner.ledger.database import Transaction
from runner.ledger.jobs import JobChanges, StoredJob
from runner.plan import model as plans
from runner.plan.model import CANDIDATE, Role
from runner.service import Service
from runner.views.results import EvaluationResult, FloorResult, Measured, Result

log = logging.getLogger(__name__)

_DRAWS_A_BATCH = 48  # small, so that a job spreads over workers; a fast worker leases many at once
_FREE_DRAWS_A_BATCH = 200  # where only mechanical scorers read stored outputs
_LEAST_CASES_A_BATCH = 3  # so that the repeats of one case are not all made at one moment

Write = Callable[[Transaction], bool]  # it says whether the job ended


def take_step(service: Service, job: str, run: int, batch: str, holder: str) -> None:
    try:
        write = _prepare(service, job, run)
    except Unavailable:
        raise
    except Exception as error:
        if not isinstance(error, NoResult):
            log.exception("a step failed", extra={"job": job})
        message = str(error) if isinstance(error, NoResult) else f"internal error: {error!r}"
        write = partial(jobs.stop, job=job, run=run, state="error", error=message)
    with service.db.write() as tx:
        batches.take_turn(tx)
        if not batches.renew(tx, holder, [batch], (), 0):
            return
        batches.finish(tx, [batch])
        ended = write(tx)
    if ended:
        log.info("the job ended", extra={"job": job})
        service.announce_end(job)


def _prepare(service: Service, job_id: str, run: int) -> Write:
    """All the slow work happens here, with no lock held."""
    with service.db.read() as tx:
        job = jobs.find(tx, job_id)
    if job.state not in ACTIVE or job.run != run:
        return lambda _: False
    plan = plans.load(service.db, job.plan)
    with service.db.read() as tx:
        state = load_state(tx, job, plan, ledger_lasts=not service.ephemeral)
    outcome = advance(state)
    asked, reused, saved = _draws_asked_and_stored(state)
    changes: JobChanges = {"reused": reused, "saved": saved} if state.run.rounds == run == 0 else {}
    if isinstance(outcome, Conclusion):
        changes["done"] = changes["total"] = max(job.total, asked)
        return partial(_conclude, job, outcome, _last_slots(state), changes)
    size = sum(need.size for need in outcome)
    done = job.total if state.run.rounds else max(0, asked - size)
    work_asked = {f"{mode} {need.side}" for need in outcome for mode in (need.mode, "score")}
    if outcome[0].mode == "fresh":  # it leaves other jobs' draws unscored
        work_asked = {f"fresh {CANDIDATE}"}
    memory = state.run.model_copy(
        update={
            "rounds": state.run.rounds + 1,
            "pins": state.pins,
            "asked": sorted({*state.run.asked, *work_asked}),
        }
    )
    changes |= {"done": done, "total": done + size, "memory": memory.model_dump_json()}
    return partial(_start_round, job, _batches(state, outcome), changes)


def _draws_asked_and_stored(state: State) -> tuple[int, int, int]:
    """How many draws the job asks for, how many of those are stored, and what they cost."""
    asked = stored = cost = 0
    for role, own in state.own_cases.items():
        scores = state.scores[role]
        wanted = own * (state.plan.repeats or scores.tally.drawn + scores.pending)
        used = np.minimum(wanted, scores.tally.drawn)
        asked += int((used if state.problem(role) else wanted).sum())
        stored, cost = stored + int(used.sum()), cost + int(used @ scores.cost)
    return asked, stored, cost


def _last_slots(state: State) -> draws.LastSlots:
    return {
        (row.key, row.checks): last
        for scores in set(state.scores.values())
        for row, last in zip(scores.rows, scores.last.tolist(), strict=True)
        if row and last >= 0
    }


def _batches(state: State, needs: Sequence[Need]) -> list[NewBatch]:
    groups: dict[tuple[int, bool, Role, str], list[Need]] = defaultdict(list)
    for need in needs:
        groups[need.wave, need.side != CANDIDATE, need.side, need.mode].append(need)
    plan, made = state.plan, []
    for (_, _, side, mode), group in sorted(groups.items()):
        # By key: a random order of cases, and the order in which the ledger's index is written.
        group.sort(key=lambda need: need.key)
        free = not any(need.want for need in group) and not plan.sides[side].judges
        count = ceil(sum(need.size for need in group) / (_FREE_DRAWS_A_BATCH if free else _DRAWS_A_BATCH))
        count = max(1, min(count, len(group) // _LEAST_CASES_A_BATCH))
        body = {
            "mode": mode,
            "window": plan.window,
            "own": plan.kind == "noise_floor" or mode == "fresh",
            "without": state.without,
        }
        for index in range(count):
            part = group[index * len(group) // count : (index + 1) * len(group) // count]
            items = [(need.key, need.want, need.checks) for need in part]
            made.append(NewBatch(side, sum(need.size for need in part), body | {"items": items}))
    return made


def _start_round(job: StoredJob, work: list[NewBatch], changes: JobChanges, tx: Transaction) -> bool:
    if jobs.update_active(tx, job.id, job.run, **changes):
        batches.add_round(tx, job.id, job.run, work)
    return False


def _conclude(
    job: StoredJob, conclusion: Conclusion, counted: draws.LastSlots, changes: JobChanges, tx: Transaction
) -> bool:
    result, summary, outcomes = conclusion
    verdict = summary.verdict
    if verdict and isinstance(result, EvaluationResult):
        first = results.verdicts(tx, [verdict.key]).get(verdict.key, verdict)
        if first.decided.job != verdict.decided.job:
            # Another job decided the same question meanwhile. Take the step again, to report its verdict.
            return _start_round(job, [], {"state": "running"}, tx)
        changes |= {"verdict_key": verdict.key, "verdict": result.verdict, "delta": result.delta}
    changes |= {
        "mean": result.mean if isinstance(result, Measured) else None,
        "alerts_due": _alerts_due(tx, job, result),
        "summary": summary.model_dump_json(exclude_defaults=True),
        "result": result.model_dump_json(),
        "state": "done",
        "finished_at": tx.now,
    }
    if not jobs.update_active(tx, job.id, job.run, **changes):
        return False
    if verdict:
        results.add_verdict(tx, verdict)
    results.add_outcomes(tx, job.id, outcomes)
    draws.mark_counted(tx, counted)
    return True


def _alerts_due(tx: Transaction, job: StoredJob, result: Result) -> bool:
    """Drift is sent by the commit that it first shows in, and not again by each one after it."""
    if not (isinstance(result, EvaluationResult) and result.alerts and result.reference and job.trusted):
        return job.scheduled and isinstance(result, FloorResult) and bool(result.alerts)
    last = jobs.newest(tx, job.repo, job.suite, ["evaluate"], trusted=True)
    before = last and EvaluationResult.model_validate_json(last.result)
    return not (
        before and before.alerts and before.reference and before.reference.sha == result.reference.sha
    )
