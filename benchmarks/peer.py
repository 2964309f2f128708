"""Time the large job on DeepEval and on fairdraw: python -m benchmarks.peer

DeepEval is installed in an environment of its own, which is removed afterwards.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.findings import at_least, noted, report
from benchmarks.speed import workloads as w
from benchmarks.speed.workloads import LARGE

DEEPEVAL = "deepeval==4.3.1"


def beside_deepeval(folder, workload=LARGE):
    python = w.install(folder / "venv", DEEPEVAL)
    quiet = {"DEEPEVAL_TELEMETRY_OPT_OUT": 1, "HOME": folder}
    with w.provider() as url:
        before = [w.embedded(folder, workload, url) for _ in range(2)]
        job = w.HERE / "on_deepeval.py", url, workload.repeats, workload.concurrency
        theirs = w.timed(python, *job, cwd=before[0][0], env=quiet)
        after = [w.embedded(folder, workload, url) for _ in range(3)]
    assert int(theirs.out.split()[-1]) == workload.cases * workload.repeats
    ours = w.middle([run for _, run in before + after])
    yield noted(DEEPEVAL, theirs.seconds, " s")
    yield noted("fairdraw, the median of five runs around it", ours.seconds, " s")
    yield at_least("DeepEval's time over fairdraw's", theirs.seconds / ours.seconds, 20)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="fairdraw-peer-") as scratch:
        sys.exit(0 if report("large", beside_deepeval(Path(scratch))) else 1)
