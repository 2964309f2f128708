"""Run every trial on PostgreSQL, then on SQLite. Arguments narrow them: `sqlite`, `crowd`, ..."""

import gc
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos import capacity, faults, outages
from benchmarks.findings import report
from tests.support.servers import Postgres

TRIALS = [
    faults.seeded_faults,
    faults.one_worker_killed,
    faults.failing_calls,
    outages.bad_moments,
    capacity.known_limits,
    capacity.unknown_limit,
    capacity.behind_a_noise_floor,
    capacity.crowd,
]


def main(asked):
    gc.disable()  # a pause here stalls the simulated provider, which would then see calls in a burst
    met = True
    with Postgres(durable=True) as postgres:
        ledgers = {"postgresql": (postgres, TRIALS), "sqlite": (None, [*TRIALS, faults.disk_full])}
        for name in [name for name in ledgers if name in asked] or ledgers:
            server, trials = ledgers[name]
            for trial in trials:
                if trial.__name__ in asked or asked <= ledgers.keys():
                    with tempfile.TemporaryDirectory(prefix="fairdraw-chaos-") as folder:
                        met &= report(f"{trial.__name__} on {name}", trial(Path(folder), server))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(set(sys.argv[1:])))
