import json
from contextlib import closing

import sqlalchemy as sa

from runner.ledger import blobs, draws, retention, schema
from runner.ledger.database import Database, to_json
from runner.ledger.migrate import upgrade
from workers.ledger import DrawRow

CODE, HTTP, MODEL = {"python": "a:b"}, {"url": "http://a"}, {"model": "lab/small"}
NO_ARGUMENTS = {"tool_calls": [{"name": "a", "arguments": {}}]}
# A request, its output and builds, and whether release 0.1.0 may have lost something of it.
OLD = [
    (CODE, {}, {"lab/small": "small"}, True),
    (CODE, {"input_tokens": 1, "output_tokens": 1}, {}, True),
    (CODE, {}, {}, False),
    (HTTP, NO_ARGUMENTS, {}, True),
    (HTTP, {"input_tokens": 1, "output_tokens": 1}, {}, False),
    (MODEL | {"turns": ["and?"]}, {}, {"lab/small": "small"}, True),
    (MODEL, NO_ARGUMENTS, {"lab/small": "small"}, False),
]


def test_an_upgrade_marks_the_outputs_that_may_lack_calls_or_turns(url):
    inserts = [
        "INSERT INTO requests VALUES (:key, 's', 'r', 'c', :no, :request)",
        "INSERT INTO draws VALUES (:key, 0, 'job', :builds, :no, :no, NULL, 0)",
        "INSERT INTO outputs VALUES (:key, 0, :output, :raw)",
    ]
    with closing(Database(url)) as db, db.write() as tx:
        upgrade(tx, "0001")
        for key, (*stored, _) in enumerate(OLD):
            row = dict(zip(("request", "output", "builds"), map(to_json, stored), strict=True))
            for insert in inserts:
                tx.connection.execute(sa.text(insert), {"key": str(key), "no": False, "raw": b"", **row})
        upgrade(tx, "head")
        assert [draws.any_before_steps(tx, [str(key)]) for key in range(len(OLD))] == [old[-1] for old in OLD]


def test_an_old_error_loses_its_steps(db):
    blobs.put_requests(db, "r", "s", {"k": blobs.RenderedRequest("c", "{}", "{}")}, ())
    failed = to_json({"error": "broke", "steps": [{"type": "model"}]})
    with db.write() as tx:
        ages = enumerate([0.0, tx.now])
        draws.store(
            tx, [DrawRow("k", slot, "job", "{}", True, False, 0, at, failed, b"") for slot, at in ages]
        )
    retention.prune(db, 30)
    with db.read() as tx:
        assert draws.outputs(tx, [("k", 0), ("k", 1)]) == {
            ("k", 0): {"error": "broke"},
            ("k", 1): json.loads(failed),
        }
        assert not tx.count(schema.draws.c.pruned)
