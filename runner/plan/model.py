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
from runner.views.base import Kind, Severity

CANDIDATE = "candidate"
BASELINE = "baseline"
FALLBACK = "fallback"  # an older commit, for when the baseline turns out not to run
REFERENCE = "reference"
BRIDGE = "bridge"  # the baseline's outputs under the instrument that the baseline had
CROSS = "cross"  # the candidate's outputs under that instrument, where the target changed too
OLD_INSTRUMENT = (BRIDGE, CROSS)  # these sides are only scored, never drawn

WINDOW = 50  # a job uses this many of a key's newest draws, or as many as it can ask for


class Member(NamedTuple):
    name: str
    weight: float
    judged: bool  # it calls a model, so its scores can vary on one output


Panel = tuple[Member, ...]


class Row(NamedTuple):
    case: str
    key: str
    checks: tuple[str, ...]  # one key for each member of the panel
    panel: int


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
    sides: dict[str, Side]
    panels: list[Panel]
    cases: dict[str, CaseInfo]
    quarantine: list[dict[str, str]] = field(default_factory=list)
    threshold: float | None = None
    tolerance: float | Literal["auto"] | None = None
    max_repeats: int = 0
    on_trusted: bool = False
    exempt: bool = False  # off the trusted branch, and it changes nothing measured: never red
    baseline_parts: dict[str, str] | None = None  # of the baseline's own suite
    baseline_runs: bool = True
    baseline_keeps_inputs: bool = True
    final_repeats: int = 0  # a verdict on fewer is provisional
    gap: str | None = None  # what should be compared and cannot be; it turns a pass into `inconclusive`
    old_builds: dict[str, str] = field(default_factory=dict)  # of the judges that a rescore is held against
    labels: list[bool] = field(default_factory=list)  # people's, in a calibration
    notes: list[str] = field(default_factory=list)
    environment: float | None = None  # stands for the values of `pass_env` that its code must get

    @property
    def window(self) -> int:
        return max(WINDOW, self.repeats, self.max_repeats)

    @property
    def candidate(self) -> Side:
        return self.sides[CANDIDATE]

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
        side["rows"] = [Row(case, key, tuple(checks), panel) for case, key, checks, panel in side["rows"]]
        stored["sides"][name] = Side(**side)
    stored["panels"] = [tuple(Member(*member) for member in panel) for panel in stored["panels"]]
    stored["cases"] = {case: CaseInfo(*info) for case, info in stored["cases"].items()}
    return Plan(**{name: stored[name] for name in stored.keys() & Plan.__dataclass_fields__})
