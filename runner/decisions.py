"""Recorded decisions: overrides, references and epochs."""

from typing import Any

import orjson

from runner.errors import BadInput, Conflict
from runner.jobs.post import post_job
from runner.ledger import audit, blobs, jobs
from runner.plan.commits import Revision
from runner.plan.planner import Planner
from runner.queries.jobs import get_job
from runner.queries.suite import get_reference
from runner.service import Service
from runner.views.jobs import Job
from runner.views.requests import EpochRequest, JobRequest, ReferenceRequest
from runner.views.suites import AuditLog, Decision, Reference


def override(service: Service, job: str, by: str, reason: str) -> Job:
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
    return get_job(service, row.id)


def set_reference(service: Service, request: ReferenceRequest, by: str) -> Reference:
    """Copies what drawing the commit takes into the ledger, where a force-push cannot reach it."""
    revision = Revision(service, request)
    if revision.working_tree:
        raise BadInput("a reference is a commit, not the working tree")
    planner = Planner(service, revision)
    version = planner.sides.versions.of(revision.own, revision.sha)
    side, _ = planner.sides.own(version)
    planner.sides.store(service.db, [row.key for row in side.rows])
    detail: dict[str, Any] = {"sha": revision.sha, "version": blobs.put_one(service.db, version.freeze())}
    if planner.reference:
        # Posted while the old reference still stands, this job measures the offset between the two.
        measuring = JobRequest(repo=request.repo, sha=str(revision.sha), suite=request.suite)
        detail["previous_sha"] = orjson.loads(planner.reference.detail)["sha"]
        detail["job"] = post_job(service, measuring)[0].id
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
    reference = get_reference(service, request.repo, revision.path)
    assert reference
    return reference


def start_epoch(service: Service, request: EpochRequest, by: str) -> Decision:
    """Every draw key of the repository changes, so both sides are drawn again."""
    service.repo_settings(request.repo)
    with service.db.write() as tx:
        return _view(
            audit.record(
                tx, repo=request.repo, kind="epoch", subject=request.repo, actor=by, reason=request.reason
            )
        )


def audit_log(service: Service, repo: str | None, before: int | None = None, limit: int = 100) -> AuditLog:
    with service.db.read() as tx:
        rows = audit.page(tx, limit + 1, repo, before)
    return AuditLog(
        decisions=[_view(row) for row in rows[:limit]], next=rows[limit - 1].id if rows[limit:] else None
    )


def _view(row: audit.DecisionRow) -> Decision:
    return Decision(
        id=row.id,
        repo=row.repo,
        kind=row.kind,
        subject=row.subject,
        by=row.actor,
        reason=row.reason,
        at=row.at,
        detail=orjson.loads(row.detail),
    )
