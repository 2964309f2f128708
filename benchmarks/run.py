"""Run every benchmark, or those that are named: python -m benchmarks.run throughput replies"""

import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks.findings import report
from benchmarks.speed import apps, local, served

BENCHMARKS = [
    local.throughput,
    local.start_up,
    local.installed_size,
    local.trials,
    served.replies,
    served.fleet,
    local.metrics,
    local.rescoring,
    local.python_target,
    apps.python_app,
    apps.python_scorer,
    apps.command_app,
    apps.http_app,
    local.loading,
    local.long_outputs,
    served.statistics,
    served.pages,
    served.scaling,
    local.million,
]


def main(asked):
    by_name = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    if unknown := set(asked) - by_name.keys():
        sys.exit(f"there is no benchmark {', '.join(unknown)}; there are {', '.join(by_name)}")
    print(
        "Python",
        platform.python_version(),
        "on",
        platform.system(),
        platform.machine(),
        f"({os.cpu_count()} cores)",
    )
    met = True
    for name in asked or by_name:
        with tempfile.TemporaryDirectory(prefix="fairdraw-bench-") as folder:
            met &= report(name, by_name[name](Path(folder)))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
