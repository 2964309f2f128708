"""Recorded decisions: overrides, cancellations, references and epochs."""

from typing import Any

import orjson

from runner.errors import BadInput, Conflict
from runner.jobs.post import post_job
from runner.ledger import audit, blobs, jobs
from runner.plan.planner import Planner
from runner.service import Service
from runner.views.requests import EpochRequest, JobRequest, ReferenceRequest


def override(service: Service, job: str, by: str, reason: str) -> None:
    """It stands beside the verdict, so it holds for every commit that meets the same verdict."""
    with service.db.write() as tx:
        row = jobs.find(tx, job)
        if not row.verdict_key or row.verdict not in ("fail", "inconclusive"):
            has = f"the verdict {row.verdict}" if row.verdict else "no verdict"
            raise Conflict(f"job {row.id} has {has}; only fail and inconclusive can be overridden")
        detail = {"job": row.id, "sha": row.sha, "verdict": row.verdict}
        audit.record(
            tx,
            repo=row.repo,
            kind="override",
            subject=row.verdict_key,
            actor=by,
            reason=reason,
            detail=detail,
        )


def cancel(service: Service, job: str, by: str, reason: str) -> None:
    """A job that has ended stays as it is, and nothing is recorded."""
    with service.db.write() as tx:
        row = jobs.find(tx, job)
        if jobs.stop(tx, row.id, row.run, "cancelled", None):
            audit.record(tx, repo=row.repo, kind="cancel", subject=row.id, actor=by, reason=reason)
    service.announce_end(row.id)


def set_reference(service: Service, request: ReferenceRequest, by: str) -> str:
    """Copies what drawing the commit takes into the ledger, where a force-push cannot reach it.

    Returns the suite's path.
    """
    planner = Planner(service, request)
    revision, version = planner.revision, planner.own
    if revision.working_tree:
        raise BadInput("a reference is a commit, not the working tree")
    side, _ = planner.renderer.own(version)
    planner.renderer.store(service.db, [row.key for row in side.rows])
    detail: dict[str, Any] = {"sha": revision.sha, "version": blobs.put_one(service.db, version.freeze())}
    if planner.reference:
        # Posted while the old reference still stands, this job measures the offset between the two.
        measuring = JobRequest(repo=request.repo, sha=str(revision.sha), suite=request.suite)
        detail["previous_sha"] = orjson.loads(planner.reference.detail)["sha"]
        detail["job"] = post_job(service, measuring).job
    with service.db.write() as tx:
        audit.record(
            tx,
            repo=request.repo,
            kind="reference",
            subject=revision.path,
            actor=by,
            reason=request.reason,
            detail=detail,
        )
    return revision.path


def start_epoch(service: Service, request: EpochRequest, by: str) -> audit.DecisionRow:
    """Every draw key of the repository changes, so both sides are drawn again."""
    service.repo_settings(request.repo)
    with service.db.write() as tx:
        return audit.record(
            tx, repo=request.repo, kind="epoch", subject=request.repo, actor=by, reason=request.reason
        )
