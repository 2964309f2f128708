"""Find the work that is unfinished and unleased."""

import logging
from collections.abc import Collection

from runner.ledger import batches, jobs
from runner.service import Service
from workers.queue import Ticket

log = logging.getLogger(__name__)

_KILLER = (
    f"a batch of this job was lost {batches.MOST_DEATHS} times running with nothing stored, so it "
    "seems to kill the workers that take it. Look in their logs for a crash or a lack of memory."
)


def reconcile(service: Service, held: Collection[str], only_job: str | None = None) -> list[Ticket]:
    """The batches `held` by the caller's own worker are left alone: it is alive, and holds paid outputs."""
    with service.db.read() as tx:
        untidy = batches.needs_tidying(tx, held)
    if untidy:
        with service.db.write() as tx:
            killed = [
                job
                for job, run in batches.tidy(tx, held, service.settings.lease_seconds)
                if jobs.stop(tx, job, run, "error", _KILLER)
            ]
        for job in killed:
            log.error("a batch keeps killing workers", extra={"job": job})
            service.announce_end(job)
    with service.db.read() as tx:
        # A job of somebody's checkout, on a shared ledger, is not the service's to run.
        return batches.tickets(tx, job=only_job, repos=service.settings.repos)
