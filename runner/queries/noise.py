"""What a suite's latest noise floor says: which cases to quarantine, and what a plain gate would do."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from runner.errors import BadInput
from runner.evaluate.measures import quarantined
from runner.evaluate.outcomes import tally_of
from runner.ledger import jobs, results
from runner.plan.commits import Revision
from runner.service import Service
from runner.stats import what_if as stats
from runner.stats.distributions import Floats
from runner.stats.floor import propose_quarantine, sd_without
from runner.stats.tally import Floor
from runner.suites.quarantine import QuarantineHistory, quarantine_history
from runner.views.requests import SuiteAt, WhatIfRequest
from runner.views.stored import Outcome, Summary
from runner.views.suites import Lever, ListSize, Proposal, QuarantineEntry, QuarantineReport, WhatIf

_STABLE_DRAWS = 3
_STABLE_VARIANCE = 0.0025  # an sd of 0.05
_LEVERS: dict[stats.LeverName, str] = {
    "repair_unstable": "repair the most unstable cases ({})",
    "quarantine_unstable": "quarantine the most unstable cases ({})",
    "checks_off_judge": "move the checks off the judge",
    "judge_samples": "{} judge samples",
    "more_cases": "{} times the cases",
    "more_repeats": "{} repeats",
}


@dataclass(frozen=True, slots=True)
class FloorCases:
    mean: float
    floor: Floor
    judge_share: float
    cases: list[Outcome]  # those with a score, quarantined ones too


def latest_floor(service: Service, repo: str, suite: str) -> FloorCases | None:
    with service.db.read() as tx:
        job = jobs.newest(tx, repo, suite, ["noise_floor"])
        if job is None:
            return None
        cases = [each for each in results.outcomes(tx, job.id) if each.after and each.after.n]
    summary = Summary.model_validate_json(job.summary)
    assert summary.floor
    return FloorCases(
        job.mean or 0.0, summary.floor, summary.judge_share, sorted(cases, key=lambda each: each.case)
    )


def variances(cases: list[Outcome]) -> Floats:
    return tally_of([each.after for each in cases if each.after]).variance


def quarantine_report(service: Service, at: SuiteAt) -> QuarantineReport:
    revision = Revision(service, at)
    suite, history = revision.own.suite, QuarantineHistory({}, [])
    if revision.repository and revision.sha and suite.quarantine_path:
        history = quarantine_history(revision.repository, revision.sha, suite.quarantine_path)
    floor = latest_floor(service, at.repo, revision.path)
    measured = {each.case: each.after for each in floor.cases} if floor else {}
    entries, today = [], datetime.now(UTC).date()
    for entry in suite.quarantine:
        added, seen = history.added.get(entry.case), measured.get(entry.case)
        entries.append(
            QuarantineEntry(
                **dict(quarantined(dict(entry), seen.mean if seen else None, today)),
                author=added.author if added else None,
                age_days=(today - added.date).days if added else None,
                stable_again=bool(
                    seen
                    and seen.n >= _STABLE_DRAWS
                    and not seen.errored
                    and seen.m2 < _STABLE_VARIANCE * (seen.n - 1)
                ),
            )
        )
    gated = {case.id for case in suite.cases} - {entry.case for entry in suite.quarantine}
    return QuarantineReport(
        entries=entries,
        growth=[ListSize(day=change.date, entries=change.size) for change in history.sizes],
        floor_sd=floor.floor.sd if floor else None,
        proposals=_proposals(floor, gated) if floor else [],
    )


def _proposals(floor: FloorCases, gated: set[str]) -> list[Proposal]:
    cases = [each for each in floor.cases if each.case in gated]
    if len(cases) < 2:
        return []
    spread, out = variances(cases), np.zeros(len(cases), dtype=bool)
    proposals = []
    for index in propose_quarantine(spread)[:100]:
        out[index] = True
        share, left = spread[index] / spread.sum(), sd_without(spread, out, floor.floor)
        proposals.append(
            Proposal(case=cases[index].case, label=cases[index].label, share=share, sd_without=left)
        )
    return proposals


def what_if(service: Service, request: WhatIfRequest) -> WhatIf:
    mean, sd, spread, judge_share = request.mean, request.sd, None, None
    if (
        request.repo
        and (mean is None or sd is None)
        and (floor := latest_floor(service, request.repo, request.suite))
    ):
        mean, sd = floor.mean if mean is None else mean, sd or floor.floor.sd
        spread = variances([each for each in floor.cases if not each.quarantined]), floor.floor
        judge_share = floor.judge_share
    if mean is None or sd is None:
        raise BadInput(
            "give a mean and its standard deviation (`sd`), or measure them first with `fairdraw noise-floor`"
        )
    found = stats.what_if(mean, sd, request.threshold, request.drop, request.attempts)
    return WhatIf(
        mean=mean,
        sd=sd,
        threshold=request.threshold,
        drop=request.drop,
        attempts=request.attempts,
        false_red_rate=found.false_red_rate,
        expected_attempts=found.expected_attempts,
        drop_merges=found.merge_chances,
        best_of_mean=found.best_of_mean,
        effective_threshold=found.effective_threshold,
        levers=[
            Lever(lever=_LEVERS[lever.name].format(lever.amount), sd=lever.sd, cost=lever.relative_cost)
            for lever in stats.levers(sd, spread, judge_share)
        ],
    )
