"""What a second write may and may not change."""

from runner.ledger import draws, spend
from workers.budget import Spend
from workers.ledger import DrawRow, ScoreRow


def test_a_stored_score_is_never_overwritten(db):
    def store(text, *values):
        drawn = [DrawRow("k", slot, "job", "{}", False, False, 0, 0.0, f'"{text}"', b"") for slot in range(3)]
        scored = [ScoreRow("k", "c", "{}", slot, value, 0, None, None) for slot, value in enumerate(values)]
        with db.write() as tx:
            draws.store(tx, drawn, scored)

    store("first", 0.0, 1.0, None)
    store("second", 1.0, None, 0.5)
    with db.read() as tx:
        [stored] = draws.survey(tx, [("k", ["c"])], draws.Window({}, 50))
        assert stored.columns == [[0, 1, 0.5]]  # only the failure to score gave way
        assert draws.outputs(tx, [("k", 0)]) == {("k", 0): "first"}


def test_a_budget_check_sees_current_spend(db):
    one, other = (spend.Account(name, "job", "app", 60) for name in ("one", "other"))

    def grant(account, totals, need):
        with db.write() as tx:
            return spend.grant(tx, account, totals, need, need, 100)

    assert grant(one, Spend(), 60).amount == 60
    waits = grant(other, Spend(), 50)
    assert (waits.amount, waits.refusal) == (0, None)  # the first may yet give some back
    assert grant(one, Spend(granted=60, used=60, calls=2), 10).amount == 10
    with db.write() as tx:
        spend.report(tx, one, Spend(granted=60, used=5, calls=1))  # an older write, which arrives late
    assert grant(other, Spend(), 50).refusal
    assert grant(other, Spend(), 30).amount == 30
