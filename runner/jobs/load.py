"""Read from the ledger all that `advance` needs to know."""

import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import compress, repeat

import numpy as np
import orjson

from runner.evaluate.evaluation import verdict_keys
from runner.evaluate.floor import second_opinions
from runner.evaluate.scores import Scores
from runner.evaluate.state import History, OutputFacts, State, StoredFloor
from runner.jobs.classes import with_classes
from runner.ledger import builds, draws, jobs, results
from runner.ledger.database import Transaction, chunks
from runner.ledger.draws import MISSING, Window
from runner.ledger.jobs import StoredJob
from runner.plan.keys import configuration_of
from runner.plan.model import BASELINE, CANDIDATE, OLD_ON_BASELINE, OLD_SCORERS, REFERENCE, Plan, Role, Row
from runner.stats.contrast import Noise
from runner.views.stored import ReferenceFigures, RunState, Summary

_CASES_A_READ = 2000
_OUTPUTS_A_READ = 300  # outputs can be large
_FLOORS_SEARCHED = 30
_EDITS_SEARCHED = 50


def load_state(tx: Transaction, job: StoredJob, plan: Plan, *, ledger_lasts: bool) -> State:
    without = results.unconfirmed_floors(tx, job.repo, job.suite)
    state = _state(tx, job, plan, without, ledger_lasts)
    if plan.kind == "evaluate" and plan.before_steps and not _may_be_decided(tx, state):
        # Outputs that lack their calls would score low, and hide a drop in those that have them.
        return _state(tx, job, plan, [*without, draws.BEFORE_STEPS], ledger_lasts)
    return state


def _may_be_decided(tx: Transaction, state: State) -> bool:
    """Whether a final verdict rests on the outputs from before steps, or may turn out to."""
    if (state.candidate.tally.drawn + state.candidate.pending).min() < state.plan.repeats:
        return False
    if state.missing:
        return True
    names = verdict_keys(state)
    found = state.history.verdicts
    given = found.get(names.final) or (None if state.plan.on_trusted else found.get(names.excused))
    summary = given and Summary.model_validate_json(jobs.find(tx, given.decided.job).summary)
    return bool(summary and draws.BEFORE_STEPS not in summary.without)


def _state(tx: Transaction, job: StoredJob, plan: Plan, without: list[str], ledger_lasts: bool) -> State:
    known = builds.known(tx, job.repo)
    pins = builds.pins(known)
    own = job.id if plan.kind == "noise_floor" else None
    window = Window(pins, plan.window, own, without=without, finished_only=plan.kind == "rescore")
    if plan.times_baseline:  # other jobs draw the same baseline meanwhile
        window = replace(window, also=job.id)
    scores = read_sides(tx, plan, plan.sides.keys() - OLD_SCORERS, window)
    run = _after_new_builds(RunState.model_validate_json(job.memory), plan, pins)
    now = datetime.fromtimestamp(tx.now, UTC)
    state = State(job.id, job.sha, now, ledger_lasts, job.discarded, plan, run, known, without, scores)
    if state.missing:
        return state
    scores = scores | read_sides(tx, plan, plan.sides.keys() & OLD_SCORERS, window, scores)
    compared = filter(None, plan.variants or (CANDIDATE, state.baseline))
    scores |= {role: with_classes(tx, plan, scores[role]) for role in compared}
    history = _history(tx, job, state)
    old_scores = scores.get(OLD_ON_BASELINE)
    if not history.old_judges.items() <= pins.items():
        rows = (old_scores or scores.get(BASELINE) or state.candidate).rows
        old_scores = read_scores(tx, plan, rows, replace(window, judge_pins={**pins, **history.old_judges}))
    outputs = _output_facts(tx, state, window)
    return replace(state, scores=scores, old_scores=old_scores, history=history, outputs=outputs)


def _after_new_builds(run: RunState, plan: Plan, pins: Mapping[str, str]) -> RunState:
    """Draws and scores of a build that has moved no longer count, so they must be asked for again."""
    if moved := {model for model, build in run.pins.items() if pins[model] != build}:
        used = {model for side in plan.sides.values() for model in side.models + side.judges}
        run.moves += bool(moved & used or not plan.candidate.models)  # an app may call any model
        run.asked = []
    return run


def read_sides(
    tx: Transaction, plan: Plan, roles: Collection[Role], window: Window, known: Mapping[Role, Scores] = {}
) -> dict[Role, Scores]:
    """Sides with the same keys and checks are read once."""
    found: dict[Role, Scores] = {}
    for role in roles:
        by_case = {row.case: row for row in plan.sides[role].rows}
        rows = [by_case.get(row.case) for row in plan.candidate.rows]
        same = next((each for each in (*known.values(), *found.values()) if each.rows == rows), None)
        found[role] = same or read_scores(tx, plan, rows, window)
        if not same and role not in OLD_SCORERS:  # those read the draws of another side
            found[role] = _with_usage(tx, found[role])
    return found


def read_scores(tx: Transaction, plan: Plan, rows: Sequence[Row | None], window: Window) -> Scores:
    width = max(map(len, plan.scorer_sets))
    padded = [[scorer.weight for scorer in each] + [0] * (width - len(each)) for each in plan.scorer_sets]
    weights = np.array(padded, dtype=np.float64)[[row.scorers if row else 0 for row in rows]]
    counts, last, cost = np.zeros((3, len(rows)), dtype=np.int64)
    slots: list[int] = []
    errored: list[int] = []
    columns: list[list[float | None]] = [[] for _ in range(width)]
    build_texts: set[str] = set()
    for part in chunks([(index, row) for index, row in enumerate(rows) if row], _CASES_A_READ):
        stored = draws.survey(tx, [(row.key, row.checks) for _, row in part], window)
        indices = [index for index, _ in part]
        counts[indices], cost[indices] = [len(each.slots) for each in stored], [each.cost for each in stored]
        for each in filter(lambda each: each.slots, stored):
            if each.errored:
                errored += [
                    len(slots) + place for place, slot in enumerate(each.slots) if slot in each.errored
                ]
            slots += each.slots
            build_texts.update(each.builds)
            for place, column in enumerate(columns):
                column += each.columns[place] if place < len(each.columns) else repeat(0, len(each.slots))
    case, slot = np.repeat(np.arange(len(rows)), counts), np.array(slots, dtype=np.int64)
    values = np.array(columns, dtype=np.float64).T  # None becomes NaN
    last -= 1
    last[case] = slot
    read = ~(values == MISSING).any(axis=1)
    return Scores(
        rows=rows,
        weights=weights,
        pending=np.bincount(case[~read], minlength=len(rows)),
        last=last,
        cost=cost,
        case=case[read],
        slot=slot[read],
        errored=np.isin(np.flatnonzero(read), errored),
        values=values[read],
        usage=np.full((read.sum(), 3), np.nan),
        job=[""] * read.sum(),
        models=frozenset(model for text in build_texts for model in orjson.loads(text)),
    )


def _with_usage(tx: Transaction, scores: Scores) -> Scores:
    """With each draw's cost, tokens, latency and job, which `read_scores` leaves unknown."""
    cases, firsts = np.unique(scores.case, return_index=True)
    keys = [row.key for case in cases.tolist() if (row := scores.rows[case])]
    case_of = dict(zip(keys, cases.tolist(), strict=True))
    wanted, used, made_by = scores.case << 32 | scores.slot, scores.usage.copy(), list(scores.job)
    for part in chunks(list(zip(keys, scores.slot[firsts].tolist(), strict=True)), _CASES_A_READ):
        found = draws.usage(tx, dict(part))
        ids = np.array([case_of[key] << 32 | slot for key, slots, *_ in found for slot in slots])
        *amounts, names = ([value for row in found for value in row[column]] for column in range(2, 6))
        places = np.minimum(np.searchsorted(wanted, ids), len(wanted) - 1)
        counts = wanted[places] == ids
        used[places[counts]] = np.array(amounts, dtype=np.float64).T[counts] / (1e9, 1, 1e6)
        for place, name in zip(places[counts].tolist(), compress(names, counts.tolist()), strict=True):
            made_by[place] = sys.intern(name)  # a million draws have a few jobs between them
    return replace(scores, usage=used, job=made_by)


def floors(
    tx: Transaction, repo: str, suite: str, configurations: Collection[str], pins: Mapping[str, str]
) -> list[StoredFloor]:
    """The suite's recent floors: those measured on one of `configurations` first, then by age."""
    found = []
    for job in results.recent(tx, repo, suite, ["noise_floor"], _FLOORS_SEARCHED):
        summary = Summary.model_validate_json(job.summary)
        fits = summary.configuration in configurations and summary.builds.items() <= pins.items()
        assert summary.floor
        found.append(StoredFloor(job.id, job.mean, job.finished_at, summary.floor, summary, not fits))
    return sorted(found, key=lambda floor: floor.stale)


def recent_edits(tx: Transaction, repo: str, suite: str) -> list[Noise]:
    """The noise that each recently judged edit showed."""
    recent = results.recent(tx, repo, suite, ["evaluate"], _EDITS_SEARCHED)
    verdicts = [Summary.model_validate_json(job.summary).verdict for job in recent]
    return list({each.key: each.noise for each in verdicts if each and each.noise}.values())


def _history(tx: Transaction, job: StoredJob, state: State) -> History:
    plan = state.plan
    if plan.kind not in jobs.DRAWING:
        judges = plan.sides[OLD_ON_BASELINE].judges if OLD_ON_BASELINE in plan.sides else []
        return History(
            old_judges={model: build for model, build in plan.old_builds.items() if model in judges}
        )
    roles = [CANDIDATE] if plan.on_trusted or not state.baseline else [CANDIDATE, state.baseline]
    configurations = [configuration_of(plan.sides[role], plan.epoch) for role in roles]
    history = History(
        floors(tx, job.repo, job.suite, configurations, state.pins),
        reference=_last_reference(tx, job, plan.sides[REFERENCE].sha) if REFERENCE in plan.sides else None,
    )
    if plan.kind == "noise_floor":
        return replace(history, edits=recent_edits(tx, job.repo, job.suite))
    return replace(
        history,
        verdicts=results.verdicts(tx, verdict_keys(state)),
        of_pr=results.verdicts_of_pr(tx, job.repo, job.suite, job.pr) if job.pr else [],
        old_judges=_replaced_judges(tx, job, state),
    )


def _replaced_judges(tx: Transaction, job: StoredJob, state: State) -> dict[str, str]:
    """The earlier build of each judge that has moved since the series last had a point."""
    judges = {model: state.builds[model] for model in state.builds_of(state.plan.candidate.judges)}
    if not any(build.previous for build in judges.values()):
        return {}
    last = jobs.newest(tx, job.repo, job.suite, ["evaluate"], trusted=True)
    last = last or jobs.newest(tx, job.repo, job.suite, ["evaluate"])
    since = min(job.created_at, last.finished_at or 0) if last else 0
    return {
        model: build.previous for model, build in judges.items() if build.previous and build.since >= since
    }


def _last_reference(tx: Transaction, job: StoredJob, sha: str | None) -> ReferenceFigures | None:
    for earlier in results.recent(tx, job.repo, job.suite, jobs.DRAWING, _FLOORS_SEARCHED):
        last = Summary.model_validate_json(earlier.summary).reference
        if last and last.sha == sha:
            return last
        if earlier.sha == sha:
            return ReferenceFigures(sha=sha, mean=earlier.mean, delta=None, problem=None)
    return None


def _counted_slots(state: State, role: Role) -> list[tuple[str, int]]:
    scores, rows = state.scores[role], state.plan.sides[role].rows
    counted = state.counted[scores.case] & ~np.isnan(scores.score)
    pairs = zip(scores.case[counted].tolist(), scores.slot[counted].tolist(), strict=True)
    return [(rows[case].key, slot) for case, slot in pairs]


def _output_facts(tx: Transaction, state: State, window: Window) -> OutputFacts:
    by_role = {role: _counted_slots(state, role) for role in state.plan.variants or [CANDIDATE]}
    slots = by_role[CANDIDATE]
    any_text = any_whole = False
    for part in [slots[:1], *chunks(slots[1:], _OUTPUTS_A_READ)]:  # the first nearly always settles it
        found = draws.outputs(tx, part)
        for output in map(found.get, part):
            other = output is None or any(map(output.get, ("error", "tool_calls", "context")))
            text = other or bool(output and output.get("text", "").strip())
            any_text |= text
            any_whole |= other or bool(text and output and output.get("finish_reason") != "length")
        if any_whole:
            break
    unscored = [role for role in state.drawn_sides if state.scores[role].unscored[state.counted].any()]
    return OutputFacts(
        cut_off={role: draws.count_cut_off(tx, its) for role, its in by_role.items()},
        any_text=any_text,
        any_whole=any_whole,
        unscored_examples={role: _unscored_example(tx, state, state.scores[role]) for role in unscored},
        scores_by_output=_scores_by_output(tx, state, window) if state.has_asked("again", CANDIDATE) else {},
    )


def _unscored_example(tx: Transaction, state: State, scores: Scores) -> str:
    """Of a critical case, if there is one."""
    broken = np.argwhere(np.isnan(scores.values) & state.counted[scores.case, None]).tolist()
    draw, column = max(broken, key=lambda at: bool(state.critical[scores.case[at[0]]]))
    row, slot = scores.rows[scores.case[draw]], int(scores.slot[draw])
    assert row
    reason = draws.reasons(tx, [(row.key, slot)], state.pins).get((row.key, slot, row.checks[column]))
    scorer = state.plan.scorer_sets[row.scorers][column].name
    return f"Case {row.case}, scorer {scorer}: {(reason or 'no reason').rstrip('.')}."


def _scores_by_output(tx: Transaction, state: State, window: Window) -> dict[int, list[list[float]]]:
    again = {row.case: row for row in second_opinions(state)}
    rows = [again.get(row.case) for row in state.plan.candidate.rows]
    scored = [
        (case, row.key, slot, score)
        for side in (state.candidate, read_scores(tx, state.plan, rows, window))
        for case, slot, score in zip(side.case.tolist(), side.slot.tolist(), side.score.tolist(), strict=True)
        if (row := rows[case]) and not np.isnan(score)
    ]
    groups: dict[int, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for part in chunks(sorted(scored), _OUTPUTS_A_READ):
        outputs = draws.outputs(tx, {(key, slot) for _, key, slot, _ in part})
        for case, key, slot, score in part:
            if output := outputs.get((key, slot)):
                read = [output.get(name) for name in ("text", "context", "tool_calls", "conversation")]
                groups[case][hash(repr(read))].append(score)
    return {case: list(by_output.values()) for case, by_output in groups.items()}
