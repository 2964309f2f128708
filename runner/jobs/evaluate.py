"""An evaluation: draw what the gate asks for, then give the verdict, or repeat the one already given."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np

from runner.jobs import history, outcomes
from runner.jobs.doubts import Doubt, doubt
from runner.jobs.measures import Measures
from runner.jobs.offsets import Offsets
from runner.jobs.reasons import Grounds, explain
from runner.jobs.stage import Conclusion, Need, NoResult, Stage
from runner.ledger.blobs import key_of
from runner.plan.instrument import configuration_of
from runner.plan.model import BASELINE, BRIDGE, CANDIDATE, CROSS, OLD_INSTRUMENT, REFERENCE, Row
from runner.stats.distributions import ROUNDING, Ints
from runner.stats.estimate import Difference, compare
from runner.stats.gate import Failures, GateResult, decide
from runner.stats.sequential import Rule
from runner.views.results import Changes, Decided, EvaluationResult, FloorSummary


def advance(stage: Stage) -> list[Need] | Conclusion:
    if needs := stage.needs([CANDIDATE, BASELINE, REFERENCE], stage.plan.repeats):
        return needs
    stage.require_scores()
    if not any(map(stage.problem, OLD_INSTRUMENT)) and (needs := stage.needs(OLD_INSTRUMENT, 0)):
        return needs
    evaluation = _Evaluation(stage)
    ruling = evaluation.stored_ruling()
    if ruling is None:
        decision = evaluation.decide()
        if decision and decision.verdict is None:
            return evaluation.needs(decision)
        ruling = evaluation.rule(decision)
    return evaluation.conclude(ruling)


class _Evaluation:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.plan = stage, stage.plan
        self.measures = Measures(stage, BASELINE)
        self.baseline = self.measures.pair(BASELINE) if BASELINE in self.plan.sides else None
        self.critical = np.array(
            [self.plan.cases[row.case].severity == "critical" for row in self.measures.rows]
        )
        names = [CANDIDATE] if self.plan.on_trusted or not self.baseline else [CANDIDATE, BASELINE]
        configurations = [configuration_of(self.plan.sides[name], self.plan.epoch) for name in names]
        found = history.floors(stage.tx, stage.job.repo, stage.job.suite, configurations, stage.pins)
        found = [each for each in found if not each.unconfirmed]
        self.stored_floor = found[0] if found else None
        # A spread beyond the formula outlasts a change of target. On another instrument it means nothing.
        alike = found and found[0].summary["instrument"] == self.measures.instrument.id
        self.floor = (
            found[0].floor if alike and (not found[0].stale or found[0].floor.inflation > 1) else None
        )
        self.offsets = Offsets(stage, [row.case for row in self.measures.rows])

    @cached_property
    def key(self) -> str:
        """What a verdict belongs to. It leaves out the commit, the pull request and the repeats."""
        plan = self.plan
        critical = sorted(case for case, info in plan.cases.items() if info.severity == "critical")
        gate = (plan.threshold, plan.tolerance, plan.max_repeats, critical, self.plan.exempt)
        sides = [CANDIDATE, BASELINE] if self.baseline and self.baseline.tally.n.any() else [CANDIDATE]
        old_instrument = plan.baseline_parts if CROSS in plan.sides else None
        models = {model for name in sides for model in plan.sides[name].models} or self.measures.target_builds
        builds = {model: self.stage.pins.get(model) for model in models}
        return key_of(
            "verdict",
            [plan.gated_keys(plan.sides[name]) for name in sides],
            builds,
            self.measures.instrument.id,
            gate,
            old_instrument,
        )

    @cached_property
    def excused_key(self) -> str:
        """For a pass despite what the baseline fails too, which must not carry over to the trusted branch."""
        return key_of(self.key, "excused")

    def stored_ruling(self) -> dict[str, Any] | None:
        excused = None if self.plan.on_trusted else history.ruling(self.stage.tx, self.excused_key)
        return excused or history.ruling(self.stage.tx, self.key)

    @cached_property
    def earlier(self) -> list[dict[str, Any]]:
        return history.earlier_rulings(self.stage, self.key)

    def _earlier_failures(self) -> Failures:
        cases = {case for ruling in self.earlier for case in ruling.get("failed_critical", ())}
        return Failures(
            [ruling["drop"] for ruling in self.earlier if ruling["drop"]],
            any(ruling.get("under_threshold") for ruling in self.earlier),
            [index for index, row in enumerate(self.measures.rows) if row.case in cases],
        )

    def decide(self) -> GateResult | None:
        plan, change = self.plan, self.offsets.change
        if plan.exempt:
            return None
        # What the baseline fails only under this commit's stricter scorers is the commit's doing.
        stricter = plan.baseline_parts != plan.candidate.parts and change and (change.offset or 0) < -ROUNDING
        return decide(
            self.measures.tally,
            self.baseline.tally if self.baseline else None,
            shared=self.baseline.shared if self.baseline else np.zeros_like(self.critical),
            critical=self.critical,
            rule=Rule(plan.threshold, plan.tolerance, plan.max_repeats, plan.repeats),
            floor=self.floor,
            earlier=self._earlier_failures(),
            baseline_can_draw=not self.stage.problem(BASELINE),
            may_excuse=not (plan.on_trusted or stricter),
        )

    def needs(self, decision: GateResult) -> list[Need]:
        asked: list[tuple[str, Sequence[Row | None], Ints]] = [
            (CANDIDATE, self.measures.rows, decision.more_candidate)
        ]
        if self.baseline:
            asked.append((BASELINE, self.baseline.rows, decision.more_baseline))
        needs = [
            self.stage.more(side, row, extra)
            for side, rows, more in asked
            for row, extra in zip(rows, more.tolist(), strict=True)
            if extra and row
        ]
        if not any(need.size for need in needs):
            raise NoResult("the gate asks for more draws than a job may use")
        return needs

    def rule(self, decision: GateResult | None) -> dict[str, Any]:
        """The verdict, with all that must read the same whenever it is repeated."""
        measures, job = self.measures, self.stage.job
        mean, cases = float(measures.tally.mean.mean()), [row.case for row in measures.rows]
        compared = None
        if self.baseline and self.baseline.tally.n.any():
            compared = compare(measures.tally, self.baseline.tally, self.baseline.shared, self.floor)
        change = self.offsets.change
        doubted = doubt(self.stage, self.baseline, compared, self.offsets) or self._measures_nothing(compared)
        verdict, reason = explain(
            Grounds(
                self.plan,
                decision,
                cases,
                measures.tally.mean.tolist(),
                mean,
                compared,
                self.changes,
                self._broken(),
                change.offset if change else None,
                doubted.reason if doubted else None,
            )
        )
        failed, excused = (decision.failed, decision.excused) if decision else (Failures(), Failures())
        key = self.excused_key if excused.threshold or excused.critical else self.key
        if doubted and not doubted.lasting and reason == doubted.reason:
            # Under a key of its own, it keeps its override and does not stand in a real verdict's way.
            key = key_of(self.key, reason)
            if earlier := history.ruling(self.stage.tx, key):
                return earlier
        decided = Decided(
            job=job.id,
            sha=job.sha,
            verdict=verdict,
            mean=mean,
            delta=compared and compared.delta,
            repeats=int(measures.tally.drawn.min()),
            at=datetime.fromtimestamp(self.stage.tx.now, UTC),
        )
        # An edit of a few cases says little of what other edits will do.
        broad = self.baseline and self.baseline.shared.mean() <= 0.5
        return {
            "decided": decided.model_dump(mode="json"),
            "key": key,
            "reason": reason,
            "drop": failed.drops[0] if failed.drops else None,
            "under_threshold": failed.threshold,
            "failed_critical": [cases[index] for index in failed.critical],
            "tolerance": decision and decision.comparison.tolerance,
            "detectable_drop": compared and ((decision and decision.comparison.detectable_drop) or 0.0),
            "threshold_in_noise": bool(decision and decision.threshold_in_noise),
            "noise": asdict(decision.noise) if decision and decision.noise and broad else None,
        }

    def _measures_nothing(self, compared: Difference | None) -> Doubt | None:
        """Scores that could not have shown a regression."""
        if self.measures.no_whole_output():
            return Doubt(
                "Every output is empty or cut off, so nothing was measured: read one with `fairdraw show`. "
                "If the model ran out of tokens, raise `max_tokens` in the target's `params`."
            )
        if compared and max(compared.baseline_mean, self.measures.tally.mean.max()) < ROUNDING:
            return Doubt(
                "Every case scores 0, in the baseline too, so no drop could show: "
                "read an output with `fairdraw show`, and repair the target or the scorers."
            )
        return None

    def _broken(self) -> list[str]:
        worse = [
            each
            for each in self.outcomes
            if each.change in ("degraded", "newly_erroring") and not each.quarantined
        ]
        return [each.case for each in sorted(worse, key=outcomes.Outcome.rank)]

    @cached_property
    def outcomes(self) -> list[outcomes.Outcome]:
        before, after = (
            outcomes.seen(self.plan.sides[name].rows, self.stage.readings(name))
            if name in self.plan.sides
            else {}
            for name in (BASELINE, CANDIDATE)
        )
        found = outcomes.outcomes_of(self.plan, before, after)
        outcomes.classify(found)
        return found

    @cached_property
    def changes(self) -> Changes:
        gated = {row.case for row in self.measures.rows}
        return outcomes.count(each for each in self.outcomes if each.case in gated)

    def conclude(self, ruling: dict[str, Any]) -> Conclusion:
        measures, plan, decided = self.measures, self.plan, Decided(**ruling["decided"])
        baseline = self.baseline and measures.comparison(BASELINE, self.baseline, self.floor)
        reference = None
        if REFERENCE in plan.sides:
            reference = measures.comparison(REFERENCE, measures.pair(REFERENCE), self.floor)
            reference = history.with_last_figures(self.stage, reference)
        change = self.offsets.change
        listed = [info.listed for info in plan.cases.values()]
        result = EvaluationResult(
            **measures.fields(self.floor, self._notes(ruling, decided)),
            changes=self.changes,
            verdict=decided.verdict,
            reason=ruling["reason"],
            final=self.stage.final and self._lasting(ruling),
            decided=decided,
            detectable_drop=ruling["detectable_drop"],
            threshold=plan.threshold,
            tolerance=ruling["tolerance"],
            baseline=baseline if baseline and baseline.mean is not None else None,
            reference=reference,
            noise_floor=self._floor_summary(baseline.delta if baseline else None),
            instrument_offset=change and change.offset,
            instrument_change=change,
            added_cases=listed.count("added"),
            removed_cases=listed.count("removed"),
            earlier_verdicts=[Decided(**earlier["decided"]) for earlier in self.earlier if earlier != ruling],
        )
        summary = measures.summary() | {
            "ruling": ruling,
            "afresh": not self._lasting(ruling)
            or BASELINE in self.stage.memory.spared,  # a re-post tries again
            "stderr": result.stderr,
            "offset": result.instrument_offset,
            "changed_parts": change.parts if change else [],
            "reference": reference and reference.model_dump(include={"sha", "mean", "delta", "problem"}),
        }
        return Conclusion(result, summary, outcomes.to_rows(self.stage.job.id, self.outcomes), ruling["key"])

    def _lasting(self, ruling: dict[str, Any]) -> bool:
        return ruling["key"] in (self.key, self.excused_key)

    def _floor_summary(self, delta: float | None) -> FloorSummary | None:
        stored = self.stored_floor
        if stored is None:
            return None
        if delta is None and not stored.stale:
            delta = float(self.measures.tally.mean.mean()) - stored.mean
        movement = None if delta is None else delta / stored.floor.sd
        return FloorSummary(
            job=stored.job, mean=stored.mean, sd=stored.floor.sd, stale=stored.stale, movement_in_sds=movement
        )

    def _notes(self, ruling: dict[str, Any], decided: Decided) -> list[str]:
        stage, notes = self.stage, []
        if not stage.final:
            notes.append("This result is not final: its ledger is thrown away, so running again draws again.")
        if not self._lasting(ruling):
            notes.append("This verdict is not final: posting again tries what could not be measured.")
        elif decided.job != stage.job.id:
            notes.append(
                f"The verdict is final: job {decided.job} gave it on these draws, "
                f"at a mean of {decided.mean:.3f}."
            )
        if ruling["threshold_in_noise"]:
            notes.append(f"The threshold of {self.plan.threshold:g} sits inside the noise of the mean.")
        if self.baseline and (problem := stage.problem(BASELINE)) and not self.baseline.shared.all():
            serves = "its stored draws serve" if self.baseline.tally.n.any() else "only the threshold applies"
            notes.append(f"The baseline cannot be drawn, so {serves}: {problem}")
        if self.baseline and 0 < (compared := int(np.count_nonzero(self.baseline.tally.n))) < len(
            self.critical
        ):
            notes.append(f"The baseline has scores for {compared:,} of the {len(self.critical):,} cases.")
        if problem := stage.problem(BRIDGE) or stage.problem(CROSS):
            notes.append(f"The baseline's own scorers can no longer run: {problem}")
        return notes
