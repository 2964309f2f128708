"""An evaluation: draw what the gate asks for, then give the verdict, or repeat the one already given."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from runner.evaluate import outcomes
from runner.evaluate.measures import Measures, drift_alerts, instrument_change
from runner.evaluate.metrics import Metrics
from runner.evaluate.reasons import Explanation, Grounds, explain
from runner.evaluate.state import Conclusion, Need, NoResult, State
from runner.plan import keys
from runner.plan.model import BASELINE, CANDIDATE, FALLBACK, OLD_ON_BASELINE, OLD_ON_CANDIDATE, OLD_SCORERS
from runner.stats.distributions import ROUNDING, Ints
from runner.stats.estimate import Offset, exceeds_noise
from runner.stats.gate import CRITICAL_MEAN, MEAN, Failures, GateResult, decide
from runner.stats.sequential import Rule, Verdict
from runner.views.results import Decided, EvaluationResult, FloorSummary, InstrumentChange, Metric
from runner.views.stored import Outcome, StoredVerdict

_CASES_OF_A_METRIC = 100
_REPAIR_THE_SCORER = "Repair the scorer. If its fault has passed, just run the check again."


class VerdictKeys(NamedTuple):
    """Where a verdict on these draws is stored. A provisional one must not take a final one's place."""

    final: str
    excused: (
        str  # a pass despite what the baseline fails too, which must not carry over to the trusted branch
    )
    few_repeats: str
    unscored: str
    no_baseline: str
    no_old_scorers: str


class _Blocker(NamedTuple):
    """Why the commit cannot pass, though nothing fails: something that should have been measured was not."""

    reason: str
    advice: str
    key: str | None = None  # set where posting again may remove the cause


def verdict_keys(state: State) -> VerdictKeys:
    """A verdict belongs to both sides' draws, the instrument and the gate, and not to a commit."""
    plan, baseline = state.plan, state.baseline
    compared = baseline if baseline and state.scores[baseline].tally.n[state.counted].any() else None
    sides = [plan.sides[role] for role in (CANDIDATE, compared) if role]
    models = {model for side in sides for model in side.models} or state.target_builds
    gap = plan.gap or ("no baseline" if baseline and not compared else None)
    final = keys.verdict_key(plan, sides, {model: state.pins.get(model) for model in models}, state.pins, gap)
    excused, *provisional = (keys.variant(final, name) for name in VerdictKeys._fields[1:])
    found = VerdictKeys(final, excused, *provisional)
    return found._replace(few_repeats=keys.variant(found.few_repeats, plan.on_trusted))


def advance(state: State) -> list[Need] | Conclusion:
    if not any(map(state.problem, OLD_SCORERS)) and (needs := state.needs(OLD_SCORERS, 0)):
        return needs
    evaluation = _Evaluation(state)
    if given := evaluation.earlier_verdict():
        return evaluation.conclude(given)
    if needs := evaluation.untimed():
        return needs
    gate = None if state.plan.exempt else evaluation.decide()
    if gate and gate.verdict is None:
        return evaluation.more_draws(gate)
    blocker = None if gate and gate.verdict == "fail" else evaluation.blocker(gate)
    if blocker and blocker.key == evaluation.keys.unscored and not state.has_asked("retry", CANDIDATE):
        unscored = state.candidate.unscored
        return state.needs_of(CANDIDATE, unscored, np.zeros_like(unscored), "retry")
    return evaluation.conclude(evaluation.verdict(gate, blocker))


class _Evaluation(Measures):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.keys = verdict_keys(state)
        self.before = self.baseline.tally.take(self.gated) if self.baseline else None
        self.shared = (
            state.candidate.shared_with(self.baseline) if self.baseline else ~np.ones_like(self.gated)
        )
        self.few_repeats = self.tally.drawn.min() < self.plan.final_repeats
        self.stored_floor = stored = next(
            (f for f in state.history.floors if not f.summary.unconfirmed), None
        )
        # A spread beyond the formula outlasts a change of target. On another instrument it means nothing.
        usable = stored and stored.summary.instrument == self.instrument.id
        self.floor = (
            stored.floor if stored and usable and (not stored.stale or stored.floor.inflation > 1) else None
        )
        self.compared = self.difference(state.baseline, self.floor) if state.baseline else None
        self.of_pr = [each for each in state.history.of_pr if each.key != self.keys.final]

    def earlier_verdict(self) -> StoredVerdict | None:
        names = [] if self.plan.on_trusted else [self.keys.excused]
        names += [self.keys.final, self.keys.few_repeats] if self.few_repeats else [self.keys.final]
        return next(filter(None, map(self.state.history.verdicts.get, names)), None)

    def untimed(self) -> list[Need]:
        """Where the stored draws of the two sides were made at different times."""
        state = self.state
        if not (self.baseline and state.timed.any()):
            return []
        paired, _ = state.candidate.side_by_side(self.baseline)
        return state.side_by_side((self.plan.repeats - paired.tally.drawn) * state.timed)

    def decide(self, *, lowest: bool = False) -> GateResult:
        """With `lowest`, missing scores count as 0, and the threshold and critical cases are left out."""
        plan, change = self.plan, self.instrument_change
        after, before, cases = self.state.candidate, self.baseline, self.gated
        metrics, tallied = self.metrics, self.tallied
        if lowest:
            after, before, cases = after.lowest, before and before.lowest, self.state.counted
            metrics = Metrics(plan, cases)
            tallied = metrics.tallied(after, before)
        drops = sorted((drop for each in self.of_pr for drop in each.metric_drops.items()), reverse=True)
        failed_before = {case for each in self.of_pr for case in each.failed_critical}
        earlier = Failures(
            [each.drop for each in self.of_pr if each.drop],
            any(each.under_threshold for each in self.of_pr),
            [index for index, case in enumerate(self.cases) if case in failed_before],
            dict(drops),  # the least of each metric
            [name for each in self.of_pr for name in each.beyond_limit],
        )
        # What the baseline fails only under this commit's stricter scorers is the commit's doing.
        stricter = plan.baseline_parts != plan.candidate.parts and change and (change.offset or 0) < -ROUNDING
        rule = Rule(plan.threshold, plan.tolerance, plan.max_repeats, plan.repeats)
        return decide(
            after.tally.take(cases),
            before.tally.take(cases) if before else None,
            shared=self.shared[cases],
            critical=self.state.critical[cases] & (not lowest),
            rule=replace(rule, threshold=None) if lowest else rule,
            metrics=metrics.gated(tallied),
            floor=self.floor,
            earlier=earlier,
            baseline_can_draw=not (self.state.baseline and self.state.problem(self.state.baseline)),
            may_excuse=not (plan.on_trusted or stricter),
        )

    def more_draws(self, gate: GateResult) -> list[Need]:
        needs = []
        for role, more in ((CANDIDATE, gate.more_candidate), (self.state.baseline, gate.more_baseline)):
            if role:
                drawn = self.state.scores[role].tally.drawn
                wants = drawn.copy()
                wants[self.gated] += more
                wants = np.minimum(wants, self.plan.window)
                needs += self.state.needs_of(role, wants - drawn, wants)
        if self.state.timed.any():
            more = np.zeros_like(self.state.candidate.last)
            more[self.gated] = np.maximum(gate.more_candidate, gate.more_baseline)
            needs = self.state.side_by_side(more)
        if not needs:
            raise NoResult("the verdict needs more repeats than a job may use")
        return needs

    def blocker(self, gate: GateResult | None) -> _Blocker | None:
        if gate is None:
            return self._nothing_measured()
        if self.plan.gap:
            # It is one text, since verdicts are stored under it. Its last sentence is the way out.
            reason, _, advice = self.plan.gap.rpartition(". ")
            return _Blocker(f"{reason}.", advice)
        return (
            self._too_little_baseline()
            or self._hidden_by_broken_scorers(gate)
            or self._hidden_by_new_scorers()
            or self._nothing_measured()
        )

    def _too_little_baseline(self) -> _Blocker | None:
        role, before = self.state.baseline, self.before
        if role is None or before is None:
            return None
        if any(cause != "gone" for cause, _ in self.state.run.halts.get(role, ())) and not before.drawn.all():
            return _Blocker(
                "There is nothing to compare with: the version before this change did not answer.",
                "Run the check again once that version's model or app is back.",
                self.keys.no_baseline,
            )
        lacking = int(np.count_nonzero(before.n == 0))
        if lacking <= len(before) / 2:
            return None
        lacks = (
            "There is too little to compare with: the version before this change has no score "
            f"for {lacking:,} of these {len(before):,} cases"
        )
        if problem := self.state.problem(role):
            advice = "Make that version run, then run the check again."
            return _Blocker(f"{lacks}, and cannot run: {problem.rstrip('.')}.", advice, self.keys.no_baseline)
        if before.drawn.all():
            example = self.state.outputs.unscored_examples.get(role, "")
            return _Blocker(f"{lacks}. {example}", _REPAIR_THE_SCORER, self.keys.no_baseline)
        return _Blocker(
            f"{lacks}.", "Change the cases' fields in one commit, and the prompt or app in another."
        )

    def _hidden_by_broken_scorers(self, gate: GateResult) -> _Blocker | None:
        """The commit must also hold with 0 for every score that is missing, on both sides."""
        counted, scores, threshold = self.state.counted, self.state.candidate, self.plan.threshold
        if not scores.unscored[counted].any():
            return None
        lowest = scores.lowest.tally.take(counted)
        critical = (self.state.critical & (scores.unscored > 0))[counted] & (
            lowest.mean < CRITICAL_MEAN - ROUNDING
        )
        low = threshold and not gate.excused.threshold and lowest.mean.mean() < threshold - ROUNDING
        if not (critical.any() or low or self.decide(lowest=True).verdict == "fail"):
            return None
        example = self.state.outputs.unscored_examples[CANDIDATE]
        return _Blocker(
            f"Some outputs could not be scored, and they could hide a failure. {example}",
            _REPAIR_THE_SCORER,
            self.keys.unscored,
        )

    def _hidden_by_new_scorers(self) -> _Blocker | None:
        """A looser scorer can read the baseline's outputs as before, and still forgive the candidate's."""
        if not (self.compared and OLD_ON_CANDIDATE in self.plan.sides):
            return None
        together = (
            "It is not clear whether the outputs got worse, because this change edits both the product "
            "and how it is scored"
        )
        advice = (
            "Split it into two pull requests: one for the scorers, and one for the prompt, model or code."
        )
        for case, name in self._edited_under_a_rule():
            edits = f"It edits what the scorer {name} checks in case {case}, and a rule rests on that"
            return _Blocker(f"{together}. {edits}.", advice)
        old_before, old_after = self.state.scores[OLD_ON_BASELINE], self.state.scores[OLD_ON_CANDIDATE]
        forgiven = self.state.critical & self.gated & (old_after.tally.n > 0)
        for scores, passes in ((old_before, True), (old_after, False), (self.state.candidate, True)):
            forgiven &= (scores.tally.mean >= CRITICAL_MEAN - ROUNDING) == passes
        if forgiven.any():
            case = self.plan.candidate.rows[int(forgiven.argmax())].case
            return _Blocker(f"{together}. The critical case {case} now passes only the new scorers.", advice)
        on_candidate, _ = self.offset(self.state.candidate, old_after)
        for moved in (self._offset_on_baseline[0], on_candidate):
            if moved and exceeds_noise(moved, self.compared):
                alone = (
                    f"The new scorers alone move the score by {moved.offset:+.3f}, which could hide a drop"
                )
                return _Blocker(f"{together}. {alone}.", advice)
        if any(map(self.state.problem, OLD_SCORERS)):
            return _Blocker(f"{together}, and the old scorers cannot run.", advice, self.keys.no_old_scorers)
        return None

    def _edited_under_a_rule(self) -> Iterator[tuple[str, str]]:
        """Cases and their scorers. A rule can turn on one case, which the mean's offset would never show."""
        plan, ruled = self.plan, {key.scorer for key, _ in self.plan.rules}
        pairs = zip(self.state.scores[OLD_ON_CANDIDATE].rows, plan.candidate.rows, strict=True)
        for old, new in compress(pairs, self.state.counted):
            if old:
                checks = dict(
                    zip((each.name for each in plan.scorer_sets[new.scorers]), new.checks, strict=True)
                )
                for scorer, check in zip(plan.scorer_sets[old.scorers], old.checks, strict=True):
                    if scorer.name in ruled and checks.get(scorer.name) != check:
                        yield old.case, scorer.name

    def _nothing_measured(self) -> _Blocker | None:
        outputs, best = self.state.outputs, self.tally.mean.max()
        # A low token limit is no fault if some case scores in full.
        if not outputs.any_text or (not outputs.any_whole and best < 1 - ROUNDING):
            return _Blocker(
                "Every output is empty or cut off, so nothing was measured.",
                "Read one with `fairdraw try`. If the model ran out of tokens, "
                "raise `max_tokens` in the target's `params`.",
            )
        if self.compared and max(self.compared.baseline_mean, best) < ROUNDING:
            return _Blocker(
                "Every case scores 0, and did before this change too, so no drop could show.",
                "Read an output with `fairdraw try`, and repair the prompt, the app or the scorers.",
            )
        return None

    def verdict(self, gate: GateResult | None, blocker: _Blocker | None) -> StoredVerdict:
        state, compared, change = self.state, self.compared, self.instrument_change
        failed, excused = (gate.failed, gate.excused) if gate else (Failures(), Failures())
        key = (
            self.keys.excused if excused.threshold or excused.critical or excused.limits else self.keys.final
        )
        key = (blocker and blocker.key) or (self.keys.few_repeats if self.few_repeats else key)
        if (
            gate
            and gate.verdict == "inconclusive"
            and self.plan.times_baseline
            and BASELINE in state.run.halts
        ):
            key = self.keys.no_baseline  # it may be back to be timed
        if key in state.history.verdicts:
            return state.history.verdicts[key]
        mean = float(self.tally.mean.mean())
        found = outcomes.under_a_drop(self.outcomes) if failed.drops else self.outcomes
        worse = [each for each in found if each.change in ("degraded", "newly_erroring")]
        verdict, reason, advice = explain(
            Grounds(
                self.plan,
                gate,
                self.cases,
                self.tally.mean.tolist(),
                mean,
                compared,
                outcomes.count(found),
                [each.case for each in worse if not each.quarantined],
                change,
                Explanation("inconclusive", blocker.reason, blocker.advice) if blocker else None,
                self._metric_views(found),
            )
        )
        return StoredVerdict(
            key=key,
            decided=Decided(
                job=state.job,
                sha=state.sha,
                verdict=verdict,
                mean=mean,
                delta=compared and compared.delta,
                repeats=int(self.tally.drawn.min()),
                at=state.now,
            ),
            reason=reason,
            advice=advice,
            drop=failed.drops[0] if failed.drops else None,
            under_threshold=failed.threshold,
            failed_critical=[self.cases[index] for index in failed.critical],
            metrics=self._verdicts_by_metric(gate) if gate else {},
            metric_drops=dict(failed.metric_drops),
            beyond_limit=list(failed.limits),
            tolerance=gate and gate.comparison.tolerance,
            detectable_drop=compared and ((gate and gate.comparison.detectable_drop) or 0.0),
            threshold_in_noise=bool(gate and gate.threshold_in_noise),
            # An edit of a few cases says little of what other edits will do.
            noise=gate.noise if gate and self.shared.mean() <= 0.5 else None,
        )

    def _verdicts_by_metric(self, gate: GateResult) -> dict[str, Verdict]:
        found = {}
        for key in (each.key for each in self.tallied):
            finding = gate.metrics.get(key.name) or (self.metrics.is_the_mean(key) and gate.metrics.get(MEAN))
            if finding and finding.verdict:
                found[key.name] = finding.verdict
        return found

    def conclude(self, given: StoredVerdict) -> Conclusion:
        state, change = self.state, self.instrument_change
        final = given.key in (self.keys.final, self.keys.excused)
        listed = [info.listed for info in self.plan.cases.values()]
        measured = self.measured(self.floor, self._notes(given, final))
        found = outcomes.under_a_drop(self.outcomes) if given.drop else self.outcomes
        measured.metrics = self._metric_views(found)
        for metric, tallied in zip(measured.metrics, self.tallied, strict=True):
            metric.verdict = metric.verdict or given.metrics.get(metric.name)
            if metric.verdict == "fail" and metric.unit == "score" and metric.name != MEAN:
                metric.cases = self._ids(tallied.behind()[:_CASES_OF_A_METRIC])
        result = EvaluationResult(
            **dict(measured),
            changes=outcomes.count(found),
            verdict=given.decided.verdict,
            reason=given.reason,
            advice=given.advice,
            final=state.ledger_lasts and final,
            decided=given.decided,
            detectable_drop=given.detectable_drop,
            threshold=self.plan.threshold,
            tolerance=given.tolerance,
            baseline=self.comparison(state.baseline, self.compared, self.floor)
            if state.baseline and self.compared
            else None,
            reference=self.reference(self.floor),
            noise_floor=self._floor_summary(measured.mean),
            instrument_offset=change and change.offset,
            instrument_change=change,
            failed_critical=given.failed_critical,
            added_cases=listed.count("added"),
            removed_cases=listed.count("removed"),
            earlier_verdicts=[each.decided for each in self.of_pr if each.key != given.key],
        )
        result.alerts = drift_alerts(result.reference) if self.plan.on_trusted else []
        summary = self.summary(measured, result.reference)
        summary.verdict, summary.offset = given, result.instrument_offset
        summary.changed_parts, summary.changed_in = change.parts if change else [], self.plan.changed_in
        summary.outdated_by = [] if final else [self.keys.final, self.keys.excused]
        # Posting again tries what could not be measured.
        summary.afresh = BASELINE in state.run.halts or not (final or given.key == self.keys.few_repeats)
        return Conclusion(result, summary, found)

    def _metric_views(self, found: list[Outcome]) -> list[Metric]:
        """Where a failed mean makes more cases count as degraded, a rule on their count follows."""
        views = [each.view() for each in self.tallied]
        for view, each in zip(views, self.tallied, strict=True):
            if found is not self.outcomes and view.unit == "cases" and not each.key.scorer:
                cases = set(self._ids(each.cases))
                view.value = sum(one.change == "degraded" and one.case in cases for one in found)
                if each.rule and each.rule.max is not None and view.value > each.rule.max:
                    view.verdict = "fail"
        return views

    def _ids(self, indices: Ints) -> list[str]:
        return [self.plan.candidate.rows[index].case for index in indices.tolist()]

    @cached_property
    def outcomes(self) -> list[Outcome]:
        # The same outputs, scored anew, have no earlier score that these could be compared with.
        rescored = self.shared.all() and self.instrument_change and self.instrument_change.disagreements
        found = outcomes.outcomes_of(self.plan, None if rescored else self.baseline, self.state.candidate)
        outcomes.classify(found)
        return outcomes.ranked(found)

    @cached_property
    def instrument_change(self) -> InstrumentChange | None:
        plan = self.plan
        parts = keys.differences(plan.baseline_parts, plan.candidate.parts) if plan.baseline_parts else []
        parts += [f"judge build of {model}" for model in self.state.history.old_judges]
        return instrument_change(parts, *self._offset_on_baseline) if parts else None

    @cached_property
    def _offset_on_baseline(self) -> tuple[Offset | None, list[int]]:
        return self.offset(self.state.scores.get(BASELINE, self.state.candidate), self.state.old_scores)

    def _floor_summary(self, mean: float) -> FloorSummary | None:
        stored = self.stored_floor
        if stored is None:
            return None
        delta = self.compared.delta if self.compared else None if stored.stale else mean - stored.mean
        movement = None if delta is None else delta / stored.floor.sd
        return FloorSummary(
            job=stored.job, mean=stored.mean, sd=stored.floor.sd, stale=stored.stale, movement_in_sds=movement
        )

    def _notes(self, given: StoredVerdict, final: bool) -> list[str]:
        state, plan, decided, notes = self.state, self.plan, given.decided, []
        if not state.ledger_lasts:
            notes.append("This result is not final: it is not kept, so another run can give another.")
        if given.key == self.keys.few_repeats:
            notes.append(f"This verdict is not final: that takes the suite's {plan.final_repeats} repeats.")
        elif not final:
            notes.append("This verdict is not final: running again tries what could not be measured.")
        elif decided.job != state.job:
            notes.append(f"These outputs were judged before, in job {decided.job}, and that verdict stands.")
        if given.threshold_in_noise:
            notes.append(f"The score is so near the required {plan.threshold:g} that noise can decide.")
        if self.compared and (problem := state.problem(BASELINE)) and not self.shared.all():
            older = (
                f"this is compared with {str(plan.sides[FALLBACK].sha)[:10]}"
                if state.baseline == FALLBACK
                else ""
            )
            notes.append(f"The baseline cannot run, so {older or 'its stored outputs serve'}: {problem}")
        if self.before and 0 < (scored := int(np.count_nonzero(self.before.n))) < len(self.before):
            notes.append(f"The baseline has scores for {scored:,} of the {len(self.before):,} cases.")
        if problem := next(filter(None, map(state.problem, OLD_SCORERS)), None):
            notes.append(f"The baseline's own scorers can no longer run: {problem}")
        return notes
