"""The trusted branch's means, commit by commit, and why the line restarts where it does."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from runner.ledger import results
from runner.ledger.database import Transaction
from runner.ledger.results import Finished
from runner.plan.keys import differences
from runner.views.stored import Summary
from runner.views.suites import SeriesPoint

_POINTS = 1000
_JUDGE_BUILD = "judge build of "


class _Evaluated(NamedTuple):
    job: Finished
    summary: Summary


def series_of(tx: Transaction, repo: str, suite: str) -> list[SeriesPoint]:
    rows = results.series(tx, repo, suite, 2 * _POINTS)
    kept = _in_line([_Evaluated(row, Summary.model_validate_json(row.summary)) for row in rows])[-_POINTS:]
    breaks = [pair for pair in pairwise(kept) if pair[0].summary.instrument != pair[1].summary.instrument]
    parts = results.instrument_parts(tx, {each.job.id for pair in breaks for each in pair})
    points = list(map(_point, kept))
    for point, (old, new) in zip(points[1:], pairwise(kept), strict=True):
        if old.summary.instrument != new.summary.instrument:
            _explain(point, parts[old.job.id], parts[new.job.id], new.summary)
        elif _other_epoch(old.summary, new.summary):
            point.restart, point.restart_cause = f"epoch {new.summary.epoch}", "epoch"
    return points


def _in_line(evaluated: list[_Evaluated]) -> list[_Evaluated]:
    """A commit that was measured again on another instrument or epoch stands on both sides of the break.

    An old one that was measured after a model moved is left out, or the line would break around it.
    """
    kept: list[_Evaluated] = []
    latest = {(each.job.sha, each.summary.instrument, each.summary.epoch): each for each in evaluated}
    for each in reversed(latest.values()):
        later = kept[-1] if kept else each
        if each.job.created_at <= later.job.created_at or not _moved(each.summary, later.summary):
            kept.append(each)
    return kept[::-1]


def _moved(one: Summary, other: Summary) -> bool:
    rebuilt = any(other.builds.get(model, build) != build for model, build in one.builds.items())
    return rebuilt or _other_epoch(one, other)


def _other_epoch(one: Summary, other: Summary) -> bool:
    """Each model counts its own epochs, so a commit that switches models starts none."""
    return one.epoch != other.epoch and one.builds.keys() == other.builds.keys()


def _point(evaluated: _Evaluated) -> SeriesPoint:
    job, summary = evaluated
    reference = summary.reference
    return SeriesPoint(
        job=job.id,
        sha=job.sha,
        subject=job.subject,
        at=job.committed_at,
        verdict=job.verdict,
        mean=job.mean,
        stderr=summary.stderr,
        # With no delta, the mean is left over from a job that may have had other scorers.
        reference_mean=reference.mean if reference and reference.delta is not None else None,
        restart=None,
        offset=None,
    )


def _explain(point: SeriesPoint, old: Mapping[str, str], new: Mapping[str, str], summary: Summary) -> None:
    changed = differences(old, new)
    edited = [part for part in changed if not part.startswith(_JUDGE_BUILD)]
    rebuilt = [part for part in changed if part not in edited and part in old and part in new]
    point.restart, point.restart_cause = (
        "; ".join(edited + rebuilt or changed),
        "commit" if edited else "judge",
    )
    # The job was held against its baseline, which need not be the point before it.
    if set(summary.changed_parts) == {*edited, *rebuilt}:
        point.restart_sha, point.offset = summary.changed_in, summary.offset
