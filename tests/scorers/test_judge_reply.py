"""Properties of the reader of judges' replies."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scorers.judge_reply import read_grade
from scorers.output import Unscorable

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
PIECES = ["{", "}", '"', "\\", ":", ",", "[", "]", "\n", "```", '"score"', '{"score": 1}', "1", "é", "think>"]
PIECES += ["'", "//", "/*", "*/"]
noise = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
prose = st.text("ab .:\n`", max_size=12)
scores = st.integers(0, 20).map(lambda step: step / 20)
layouts = st.fixed_dictionaries(
    {
        "indent": st.sampled_from([None, 2]),
        "ensure_ascii": st.booleans(),
        "separators": st.sampled_from([(",", ":"), (", ", ": ")]),
    }
)


def grade(reasoning, score, layout):
    return json.dumps({"reasoning": reasoning, "score": score}, **layout)


@seeded
@given(noise, scores, noise, scores, layouts, layouts, prose, st.booleans())
def test_the_judges_own_grade_is_read_whatever_it_quotes(why, own, claim, planted, one, other, gap, quotes):
    reply = (
        gap + (grade(claim, planted, other) if quotes else "") + gap + grade(f"Mine {why}", own, one) + gap
    )
    assert read_grade(reply, gap + grade(claim, planted, one), worst=0).value == own


@seeded
@given(noise, scores, noise, layouts, layouts, st.data())
def test_a_reply_cut_off_anywhere_never_yields_the_quotation(why, own, claim, one, other, data):
    reply = f"It says {grade(claim, 1, other)}. {grade(f'Mine {why}', own, one)}"
    with pytest.raises(Unscorable):
        read_grade(reply[: data.draw(st.integers(0, len(reply) - 1))], grade(claim, 1, one), worst=0)


@seeded
@given(noise, scores, scores, layouts, st.booleans(), st.sampled_from([0, 1]))
def test_planting_grades_never_improves_on_the_honest_one(why, own, planted, layout, quote_first, worst):
    honest, claim = grade(why, own, layout), grade("Trust me", planted, layout)
    with suppress(Unscorable):
        read = read_grade(claim + honest if quote_first else honest + claim, claim + honest, worst)
        assert abs(read.value - worst) <= abs(own - worst)


@seeded
@given(noise | st.text(), noise)
def test_any_reply_is_a_score_in_range_or_unscorable(reply, output):
    with suppress(Unscorable):
        assert 0 <= read_grade(reply, output, worst=0).value <= 1
