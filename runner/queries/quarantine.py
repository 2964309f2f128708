"""The quarantine list: who put what on it, what could join it, and what could leave."""

from datetime import UTC, datetime

import numpy as np

from runner.jobs.measures import quarantined
from runner.plan.commits import Revision
from runner.queries.floor import FloorCases, latest_floor, variances
from runner.service import Service
from runner.stats.floor import propose_quarantine, sd_without
from runner.suites.quarantine import QuarantineHistory, quarantine_history
from runner.views.requests import SuiteAt
from runner.views.suites import ListSize, Proposal, QuarantineEntry, QuarantineReport

_STABLE_DRAWS = 3
_STABLE_VARIANCE = 0.0025  # an sd of 0.05


def quarantine_report(service: Service, at: SuiteAt) -> QuarantineReport:
    revision = Revision(service, at)
    suite, history = revision.own.suite, QuarantineHistory({}, [])
    if revision.repository and revision.sha and suite.quarantine_path:
        history = quarantine_history(revision.repository, revision.sha, suite.quarantine_path)
    floor = latest_floor(service, at.repo, revision.path)
    measured = {each.case: each.after for each in floor.cases} if floor else {}
    entries = []
    for entry in suite.quarantine:
        added, seen = history.added.get(entry.case), measured.get(entry.case)
        entries.append(
            QuarantineEntry(
                **dict(quarantined(dict(entry), seen.mean if seen else None)),
                author=added.author if added else None,
                age_days=(datetime.now(UTC).date() - added.date).days if added else None,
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
