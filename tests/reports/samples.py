"""Jobs and diffs built by hand, for the formats to render."""

from datetime import UTC, date, datetime

from runner.views import results as r
from runner.views.jobs import CaseDetail, CaseDiff, CasePoint, CaseSide, Diff, DrawView, Job, ScoreView

AT = datetime(2026, 3, 4, 9, 30, tzinfo=UTC)
CHANGES = r.Changes(improved=1, degraded=4, unchanged=115)
INSTRUMENT = r.Instrument(id="i1", parts={})
HOSTILE = (
    "<script>alert(1)</script> @team ![x](http://x.invalid/a.png) [link](http://x.invalid) =SUM(1) #12 "
    "www.x.invalid | `` ``` **bold** \x1b[31m\x07\x00\u202e\ud800 ]]> [red]a[/red]\r"
    "\n::error::forged\n  ::stop-commands::x\n##[error]forged\n/close\n# heading\n```\n</details>"
)


def measured(text):
    entry = r.Quarantined(
        case=text, owner=text, reason=text, review_by=date(2026, 1, 1), overdue=True, mean=0.5
    )
    return {
        "mean": 0.828,
        "stderr": 0.01,
        "interval": (0.808, 0.848),
        "wide_interval": (0.77, 0.886),
        "repeats": 3,
        "cases": 120,
        "errored_draws": 1,
        "unscored_draws": 0,
        "epoch": 0,
        "builds": {},
        "scorers": {"contains": 0.8, text: 0.84},
        "tags": {text: 0.7},
        "confusion": [r.Confusion(scorer=text, classes=[text], counts=[[2, 1]])],
        "instrument": INSTRUMENT,
        "quarantine": [entry],
        "notes": [text],
    }


def evaluation(text="refunds", verdict="fail", **fields):
    decided = r.Decided(job="j1", sha="a" * 40, verdict=verdict, mean=0.828, delta=-0.028, repeats=3, at=AT)
    intervals = {"interval": (-0.05, -0.006), "wide_interval": (-0.07, 0.014)}
    usual = {
        **measured(text),
        "changes": CHANGES,
        "verdict": verdict,
        "reason": f"The mean fell: {text}",
        "final": True,
        "decided": decided,
        "detectable_drop": 0.04,
        "threshold": 0.8,
        "tolerance": 0.026,
        "baseline": r.Comparison(sha="b" * 40, mean=0.856, delta=-0.028, **intervals),
        "reference": r.Comparison(sha="c" * 40, mean=0.861, problem=text),
        "noise_floor": r.FloorSummary(job="j0", mean=0.856, sd=0.018, stale=False, movement_in_sds=-1.6),
        "instrument_offset": -0.011,
        "instrument_change": r.InstrumentChange(parts=[text], offset=-0.011, disagreements=2),
        "added_cases": 0,
        "removed_cases": 0,
        "earlier_verdicts": [decided],
    }
    return r.EvaluationResult(**usual | fields)


def floor(text="refunds"):
    return r.FloorResult(
        **measured(text),
        sd=0.018,
        histogram=[r.Bin(low=0.8, high=0.82, count=1), r.Bin(low=0.82, high=0.84, count=2)],
        detectable_drop_by_repeats={1: 0.09, 3: 0.05},
        unstable=[r.UnstableCase(case=text, label=text, mean=0.5, share=0.4, cause="judge")],
        unstable_cases=7,
        judge_share=0.6,
        reference=None,
        alerts=[r.Alert(kind="drift", message=text)],
    )


def rescore(text="refunds"):
    return r.RescoreResult(
        **measured(text),
        changes=CHANGES,
        outputs_sha="b" * 40,
        old_mean=0.856,
        old_instrument=INSTRUMENT,
        instrument_offset=-0.028,
        instrument_change=r.InstrumentChange(parts=[text], offset=-0.028, interval=(-0.04, -0.01)),
        disagreements=[],
    )


def calibration(text="refunds"):
    rate, unknown = r.Rate(value=0.913, interval=(0.85, 0.95)), r.Rate(value=None, interval=None)
    rates = {
        "agreement": rate,
        "kappa": unknown,
        "false_pass": rate,
        "false_fail": rate,
        "self_agreement": rate,
    }
    return r.CalibrationResult(scorer=text, rows=300, unscored_rows=2, instrument=INSTRUMENT, **rates)


def comparison(text="refunds", variants=2):
    metrics = [r.Metric(name=name, unit="score", value=0.5) for name in ("cost", f"tag:{text}")]
    figures = {"mean": 0.5, "interval": (0.4, 0.6), "metrics": metrics, "difference": "better"}
    faults = {"errored_draws": 1, "unscored_draws": 0, "cut_off_draws": 0}
    each = [r.Variant(name=text, **figures, **faults)] * variants
    sizes = {"cases": 9, "repeats": 3, "disagreements": 1}
    return r.TrialResult(variants=each, **sizes, luck_of_best=0.01, instrument=INSTRUMENT, notes=[text])


KINDS = {"evaluate": evaluation, "noise_floor": floor, "rescore": rescore, "calibration": calibration}
KINDS |= {"comparison": comparison, "trial": lambda text="refunds": comparison(text, 1)}


def job(result, text="support", **fields):
    usual = {
        "id": "j1",
        "kind": "evaluate",
        "repo": "app",
        "suite": "fairdraw.yaml",
        "name": text,
        "sha": "a" * 40,
        "subject": text,
        "working_tree": False,
        "pr": text,
        "repeats": 3,
        "state": "done",
        "error": None,
        "progress": {"done": 90, "total": 360},
        "cost_usd": 0.41,
        "budget_usd": 5,
        "calls": 720,
        "reused_draws": 360,
        "saved_usd": 0.39,
        "created_at": AT,
        "finished_at": AT,
        "result": result,
    }
    if variants := getattr(result, "variants", None):
        drawn = [{"name": text, "mean": n, "draws": [side(text, n).example]} for n in range(len(variants))]
        usual["outputs"] = [
            {"case": text, "fields": {text: text}, "expected": {text: text}, "variants": drawn}
        ]
    return Job(**usual | fields)


def side(text, mean):
    scores = [ScoreView(scorer="helpful", value=mean, reason=f"judged {text}")]
    draw = DrawView(
        text=text, score=mean, scores=scores, context=[text], tool_calls=[{"name": text, "arguments": {}}]
    )
    return CaseSide(mean=mean, draws=3, errored=0, example=draw)


def case(name="c1", text="Within 14 days.", **fields):
    usual = {
        "case": name,
        "label": f"Asked about {name}"[:120],
        "change": "degraded",
        "listed": None,
        "delta": -1,
        "severity": "normal",
        "quarantined": False,
        "before": side("Within 30 days.", 1),
        "after": side(text, 0),
    }
    return CaseDiff(**usual | fields)


def diff(*cases):
    return Diff(
        changes=CHANGES, added=0, removed=0, total=len(cases), offset=0, next_offset=None, cases=cases
    )


def detail(text):
    one = case(text, text)
    return CaseDetail(
        **dict(one),
        job="j1",
        request_before={"prompt": "old"},
        request_after={"prompt": text},
        draws_before=[one.before.example],
        draws_after=[one.after.example] * 2,
        history=[CasePoint(job="j0", sha="b" * 40, pr=text, at=AT, mean=1, change="unchanged")],
    )
