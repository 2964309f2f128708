"""A fleet to do harm to, and a deterministic model that bills every call."""

import http.client
import itertools
import re
import zlib
from collections import Counter
from contextlib import ExitStack, contextmanager
from statistics import fmean

import sqlalchemy as sa

from runner.errors import Unavailable
from runner.ledger.schema import draws, outputs
from tests.support.project import CONTAINS, JUDGE, Project, number, rows, suite, verdict
from tests.support.provider import FakeProvider, Hang, Reset, Status
from tests.support.servers import Redis, until
from tests.support.service import Deployment

# Output is nearly all of the price, so a call's worst case is close to its cost.
USAGE = (10, 5000)
CALL_USD = (USAGE[0] + 2 * USAGE[1]) / 1e6
CAP = {"params": {"max_tokens": USAGE[1]}}


def luck(tag, case, of):
    return zlib.crc32(f"{tag} {case} {of}".encode()) % 4 > 0


def expected_mean(tag, cases):
    return fmean((luck(tag, case, "small") + luck(tag, case, "judge")) / 2 for case in range(cases))


class Model:
    """Scores depend only on the job's tag and the case. No two outputs are alike."""

    def __init__(self):
        self.fault = lambda: None
        self.billed = Counter()  # calls, by tag
        self._serials = itertools.count()

    def __call__(self, call):
        tag, fault = re.search(r"tag:(\w+)", call.prompt)[1], self.fault()
        self.billed[tag] += not isinstance(fault, Status)  # a reset or a hang may be billed too
        lucky = luck(tag, number(call), call.model)
        if call.model == "judge":
            return fault or verdict(int(lucky))
        return fault or f"{'right' if lucky else 'wrong'} tag:{tag} #{next(self._serials)}"

    def fail(self, share, chance):
        faults = [Status(429), Status(500), Status(503), Reset(), Hang()]
        self.fault = lambda: chance.choice(faults) if chance.random() < share else None


class Fleet:
    def __init__(self, service, fake, redis, postgres, project):
        self.service, self.fake, self.model = service, fake, fake.answer
        self.redis, self.postgres, self.project = redis, postgres, project
        self.client = project.client
        self._tags = (f"t{n}" for n in itertools.count())

    def commit(self, cases):
        """A commit with draws of its own and no baseline: its tag, and its SHA."""
        tag = next(self._tags)
        target = {"model": "lab/small", "prompt": f"tag:{tag} {{{{ question }}}}", **CAP}
        made = suite(target=target, scorers=[CONTAINS, JUDGE | CAP], budget_usd=100_000)
        return tag, self.project.propose(tag, made, rows(cases))

    def post(self, sha, **body):
        """The job, or None while the service cannot accept it."""
        try:
            reply = self.project.post(sha, **body)
        except (OSError, http.client.HTTPException):
            return None
        assert reply.status in (200, 202, 503), reply.text
        return None if reply.status == 503 else reply.json

    def finish(self, sha, **body):
        return self.client.wait(self.post(sha, **body), 600)

    def query(self, statement):
        def rows_or_none():
            try:
                with self.service.ledger() as ledger, ledger.db.read() as tx:
                    return [tx.execute(statement).all()]
            except Unavailable:
                return None

        return until(rows_or_none)[0]

    def stored(self):
        same = (draws.c.key == outputs.c.key) & (draws.c.slot == outputs.c.slot)
        found = self.query(
            sa.select(draws.c.key, draws.c.slot, outputs.c.output).join_from(draws, outputs, same)
        )
        return {(key, slot): output for key, slot, output in found}


@contextmanager
def fleet(folder, postgres, *, workers=4, latency=0.1, settings=None, enforced=None, **provider):
    """On SQLite where `postgres` is None."""
    with ExitStack() as stack:
        fake = stack.enter_context(FakeProvider(Model(), latency=latency, usage=USAGE, **(enforced or {})))
        redis = stack.enter_context(Redis())
        lab = {"max_concurrency": 32, "backoff": 0.25} | provider
        app = {
            "url": folder / "app",
            "run_code": True,
            "http": [{"url": fake.url}],
            "job_budget_usd": 100_000,
        }
        given = {"providers": {"lab": fake.settings(**lab)}, "repos": {"app": app}}
        stores = {"redis_url": redis.url, "database_url": postgres and postgres.new_database()}
        deployment = Deployment(folder / "service", given | (settings or {}), **stores, workers=workers)
        service = stack.enter_context(deployment)
        project = Project(folder / "app", "app", service, fake)
        project.push(**{"README.md": "The suites are on branches."})
        yield Fleet(service, fake, redis, postgres, project)
