"""The step after each round: write the next round's batches, or conclude the job."""

import logging
import pkgutil
from collections.abc import Callable
from dataclasses import asdict

import orjson

from runner.errors import Unavailable
from runner.jobs.rounds import batches_for
from runner.jobs.stage import Conclusion, Need, NoResult, Stage
from runner.ledger import batches, draws, jobs, results
from runner.ledger.batches import ACTIVE, NewBatch
from runner.ledger.database import Transaction, to_json
from runner.plan import model as plans
from runner.plan.model import OLD_INSTRUMENT
from runner.service import Service
from runner.views.results import EvaluationResult

log = logging.getLogger(__name__)

_ADVANCE = {
    "evaluate": "runner.jobs.evaluate:advance",
    "noise_floor": "runner.jobs.floor:advance",
    "rescore": "runner.jobs.rescore:advance",
    "calibration": "runner.jobs.calibrate:advance",
}
_MOST_MOVES = 5
_MOST_ROUNDS = 200


def take_step(service: Service, job: str, run: int, batch: str, holder: str) -> None:
    try:
        commit = _think(service, job, run)
    except Unavailable:
        raise
    except Exception as error:
        if not isinstance(error, NoResult):
            log.exception("a step failed", extra={"job": job})
        message = str(error) if isinstance(error, NoResult) else f"internal error: {error!r}"

        def commit(tx: Transaction) -> bool:
            return jobs.stop(tx, job, run, "error", message)

    with service.db.write() as tx:
        batches.take_turn(tx)
        if not batches.renew(tx, holder, [batch], (), 0):
            return
        batches.finish(tx, [batch])
        ended = commit(tx)
    if ended:
        log.info("the job ended", extra={"job": job})
        service.announce_end(job)


def _think(service: Service, job: str, run: int) -> Callable[[Transaction], bool]:
    """Work out the step without holding a lock. Returns its writes, which say whether the job ended."""
    with service.db.read() as tx:
        row = jobs.find(tx, job)
    if row.state not in ACTIVE or row.run != run:
        return lambda _: False
    plan = plans.load(service.db, row.plan)
    with service.db.read() as tx:
        stage = Stage(tx, row, plan, final=not service.ephemeral)
        _check_progress(stage)
        outcome: list[Need] | Conclusion = pkgutil.resolve_name(_ADVANCE[plan.kind])(stage)
        asked, reused, saved = _stock(stage)
        first = not stage.memory.rounds
        values: jobs.JobChanges = {"reused": reused, "saved": saved} if first and run == 0 else {}
        if isinstance(outcome, Conclusion):
            total = max(row.total, asked)
            counted = _counted(stage)
            return lambda tx: _conclude(tx, stage, outcome, counted, values | {"done": total, "total": total})
        work = batches_for(stage, outcome)
    size = sum(batch.size for batch in work)
    done = max(0, asked - size) if first else row.total
    return lambda tx: _next_round(tx, stage, work, values | {"done": done, "total": done + size})


def _check_progress(stage: Stage) -> None:
    memory = stage.memory
    used = {model for side in stage.plan.sides.values() for model in side.models + side.judges}
    if not stage.plan.candidate.models or used.intersection(stage.moved):
        memory.moves += bool(stage.moved)
    if memory.moves > _MOST_MOVES:
        raise NoResult(
            f"the replies of {', '.join(stage.moved)} keep naming different builds, which cannot be "
            "pooled. Name one build in the suite, or set `track_builds = false` for the provider."
        )
    if memory.rounds > _MOST_ROUNDS:
        raise NoResult(f"the job did not settle in {_MOST_ROUNDS} rounds; post again to go on")


def _stock(stage: Stage) -> tuple[int, int, int]:
    """How many draws the job asks for, how many of those are stored, and what they cost."""
    asked = stored = cost = 0
    seen: set[str] = set()
    for name, side in stage.plan.sides.items():
        if name in OLD_INSTRUMENT:
            continue
        readings, drawable = stage.readings(name), not stage.problem(name)
        for row in side.rows:
            if row.key not in seen:
                seen.add(row.key)
                reading = readings[row.case]
                complete = reading.complete
                wanted = stage.plan.repeats or complete + reading.lacking
                used = min(wanted, complete)
                asked, stored = asked + (wanted if drawable else used), stored + used
                cost += used and reading.cost * used // complete
    return asked, stored, cost


def _counted(stage: Stage) -> draws.LastSlots:
    return {
        (row.key, row.checks): reading.last
        for name, side in stage.plan.sides.items()
        for row in side.rows
        if (reading := stage.readings(name)[row.case]).last >= 0
    }


def _next_round(tx: Transaction, stage: Stage, work: list[NewBatch], values: jobs.JobChanges) -> bool:
    job, memory = stage.job, stage.memory
    memory.rounds, memory.pins = memory.rounds + 1, stage.pins
    values["memory"] = to_json(asdict(memory))
    if jobs.update_active(tx, job.id, job.run, **values):
        batches.add_round(tx, job.id, job.run, work)
    return False


def _conclude(
    tx: Transaction, stage: Stage, conclusion: Conclusion, counted: draws.LastSlots, values: jobs.JobChanges
) -> bool:
    job, result = stage.job, conclusion.result
    if isinstance(result, EvaluationResult):
        key = conclusion.verdict_key
        first = key and results.verdict(tx, key)
        if first and orjson.loads(first)["decided"]["job"] != result.decided.job:
            # Another job decided the same question meanwhile. Take the step again, to report its verdict.
            batches.add_round(tx, job.id, job.run, [])
            return False
        values |= {
            "verdict_key": key,
            "verdict": result.verdict,
            "delta": result.baseline.delta if result.baseline else None,
        }
    values |= {
        "mean": getattr(result, "mean", None),
        "alerts_due": job.scheduled and bool(getattr(result, "alerts", None)),
        "summary": to_json(conclusion.summary),
        "result": result.model_dump_json(),
        "state": "done",
        "finished_at": tx.now,
    }
    if not jobs.update_active(tx, job.id, job.run, **values):
        return False
    if conclusion.verdict_key:
        results.add_verdict(tx, conclusion.verdict_key, to_json(conclusion.summary["ruling"]))
    results.add_outcomes(tx, conclusion.outcomes)
    draws.mark_counted(tx, counted)
    return True
