"""Reading a key that years of nightly floors have drawn."""

import pytest

from runner.ledger import draws
from runner.ledger.blobs import key_of
from workers.ledger import DrawRow, ScoreRow

CHECK = key_of("check")
OLD, NEW = '{"m":"old"}', '{"m":"new"}'


def draw(db, name, slots, builds=OLD, judge='{"judge":"a"}'):
    """Ten draws a night, each with a score that tells its slot."""
    key = key_of(name)
    drawn = [
        DrawRow(key, slot, f"night {slot // 10}", builds, False, False, 0, 0.0, "{}", b"") for slot in slots
    ]
    with db.write() as tx:
        draws.store(
            tx, drawn, [ScoreRow(key, CHECK, judge, slot, slot / 8192, 0, None, None) for slot in slots]
        )
    return key, [CHECK]


def test_the_window_is_found_however_far_back_it_lies(db):
    wanted = draw(db, "key", range(300))
    draw(db, "key", range(300, 500), NEW)

    def slots(build="old", judge="a", upto=None, **window):
        with db.read() as tx:
            pins = {"m": build, "judge": judge}
            [stored] = draws.survey(
                tx, [wanted], draws.Window(pins, 20, **window), upto and {wanted[0]: upto}
            )
        expected = [slot / 8192 if judge == "a" else draws.MISSING for slot in stored.slots]
        assert stored.columns == [expected]
        assert upto or stored.next_slot == 500
        return list(stored.slots)

    assert slots("new") == slots("new", judge="b") == [*range(480, 500)]
    assert slots("old") == [*range(280, 300)]
    assert slots("newer") == []
    assert slots(upto=149) == [*range(130, 150)]
    assert slots("new", job="night 47") == [*range(470, 480)]
    assert slots("new", without=["night 48"]) == [*range(470, 480), *range(490, 500)]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_years_of_floors_do_not_slow_a_read(db):
    def instructions(wanted, job):
        steps = []
        with db.read() as tx:
            tx.connection.connection.set_progress_handler(lambda: steps.append(1), 10)
            draws.survey(tx, wanted, draws.Window({}, 50, job))
        return len(steps)

    fresh, month, years = (
        draw(db, "fresh", range(3)),
        draw(db, "month", range(300)),
        draw(db, "years", range(7300)),
    )
    for jobs in ((None, None), ("night 29", "night 729")):
        assert instructions([fresh, years], jobs[1]) < 1.2 * instructions([fresh, month], jobs[0])
