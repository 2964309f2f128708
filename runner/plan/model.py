"""A job's plan: all that it takes from git and the suite, fixed when it is posted.

Plans are stored, so a field that is added needs a default.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import orjson
from cachetools import LRUCache, cached

from runner.ledger import blobs
from runner.ledger.database import Database
from runner.stats.limits import Limits
from runner.views.base import Kind, MetricKey, Severity
from runner.views.stored import ScorerInfo

# A side's role. The names are stored. A trial's sides after the candidate are numbered instead.
Role = Literal["candidate", "baseline", "fallback", "reference", "bridge", "cross"]
CANDIDATE: Role = "candidate"
BASELINE: Role = "baseline"
FALLBACK: Role = "fallback"  # an older commit, for when the baseline turns out not to run
REFERENCE: Role = "reference"
OLD_ON_BASELINE: Role = "bridge"  # the baseline's own scorers on its outputs, where the commit changes them
OLD_ON_CANDIDATE: Role = "cross"  # those scorers on the candidate's outputs, where the target changes too
OLD_SCORERS = (OLD_ON_BASELINE, OLD_ON_CANDIDATE)  # these are only scored, never drawn

WINDOW = 50  # a job uses this many of a key's newest draws, or as many as it can ask for
CALIBRATION_SAMPLES = 2  # of each output, to see whether the judge agrees with itself

ScorerSet = tuple[ScorerInfo, ...]


class Row(NamedTuple):
    """One case on one side."""

    case: str
    key: str  # of its draws
    checks: tuple[str, ...]  # a key for each of its scorers
    scorers: int  # their place in the plan's `scorer_sets`


class CaseInfo(NamedTuple):
    label: str
    tags: tuple[str, ...] = ()
    severity: Severity = "normal"
    quarantined: bool = False
    listed: Literal["added", "removed"] | None = None


@dataclass(slots=True)
class Side:
    """One commit's target, rendered on a set of cases and scorers."""

    sha: str | None
    target: dict[str, Any]
    snapshot: str | None
    models: list[str]
    judges: list[str]
    parts: dict[str, str]  # the instrument, but for its builds
    rows: list[Row]
    problem: str | None = None  # why it cannot be drawn
    folder: str | None = None  # where its code runs, if not in the folder of the job's suite


@dataclass(slots=True)
class Plan:
    kind: Kind
    repeats: int
    epoch: int
    sides: dict[Role, Side]
    scorer_sets: list[ScorerSet]
    cases: dict[str, CaseInfo]
    quarantine: list[dict[str, str]] = field(default_factory=list)
    threshold: float | None = None
    tolerance: float | Literal["auto"] | None = None
    max_repeats: int = 0
    on_trusted: bool = False
    exempt: bool = False  # off the trusted branch, and it changes nothing measured: never red
    baseline_parts: dict[str, str] | None = None  # of the baseline's own suite
    final_repeats: int = 0  # a verdict on fewer is provisional
    # What should be compared and cannot be; it turns a pass into `inconclusive`. Verdict keys hold this text.
    gap: str | None = None
    old_builds: dict[str, str] = field(default_factory=dict)  # of the judges that a rescore is held against
    labels: list[bool] = field(default_factory=list)  # people's, in a calibration
    notes: list[str] = field(default_factory=list)
    environment: float | None = None  # stands for the values of `pass_env` that its code must get
    case_fields: str | None = None  # the blob with each case's fields, for people to read and search
    before_steps: bool = True  # its checks may meet stored outputs that lack tool calls or turns
    changed_in: str | None = None  # the trusted commit that changed the instrument since the parent
    variants: dict[Role, str] = field(default_factory=dict)  # the names of a trial's sides
    rules: list[tuple[MetricKey, Limits]] = field(default_factory=list)  # one for each metric

    @property
    def window(self) -> int:
        return self.repeats if self.variants else max(WINDOW, self.repeats, self.max_repeats)

    @property
    def times_baseline(self) -> bool:
        """Stored latency met another day's load, so a rule on it has both sides drawn side by side."""
        return not self.exempt and any(key.measure.startswith("latency") for key, _ in self.rules)

    @property
    def candidate(self) -> Side:
        return self.sides[CANDIDATE]

    def is_judged(self, row: Row) -> bool:
        return any(scorer.judged for scorer in self.scorer_sets[row.scorers])

    def gated_keys(self, side: Side) -> list[str]:
        return sorted(row.key for row in side.rows if not self.cases[row.case].quarantined)


_MOST_CACHED_CASES = 250_000
_cache: LRUCache[str, Plan] = LRUCache(_MOST_CACHED_CASES, getsizeof=lambda plan: len(plan.cases) + 500)
_cache_turn = threading.Lock()


def dump(plan: Plan) -> bytes:
    return orjson.dumps(plan, default=tuple)


def store(db: Database, plan: Plan) -> str:
    name = blobs.put_one(db, dump(plan))
    with _cache_turn, suppress(ValueError):  # too large to cache
        _cache[name] = plan
    return name


@cached(_cache, key=lambda _, name: name, lock=_cache_turn)
def load(db: Database, name: str) -> Plan:
    with db.read() as tx:
        return _parse(orjson.loads(blobs.get(tx, name)))


def _parse(stored: dict[str, Any]) -> Plan:
    for name, side in stored["sides"].items():
        side["rows"] = [Row(case, key, tuple(checks), scorers) for case, key, checks, scorers in side["rows"]]
        stored["sides"][name] = Side(**side)
    scorer_sets = stored.get("scorer_sets") or stored["panels"]  # its name in the first format
    stored["scorer_sets"] = [tuple(map(ScorerInfo._make, scorers)) for scorers in scorer_sets]
    stored["rules"] = [(MetricKey(*key), Limits(**limits)) for key, limits in stored.get("rules", ())]
    stored["cases"] = {case: CaseInfo(*info) for case, info in stored["cases"].items()}
    return Plan(**{name: stored[name] for name in stored.keys() & Plan.__dataclass_fields__})
