"""The embedded run, from the command line, start-up included."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from statistics import median
from tempfile import mkdtemp

from benchmarks.findings import at_least, at_most, noted
from benchmarks.speed import workloads as w
from benchmarks.speed.workloads import LARGE, REALISTIC, SMALL, Workload
from tests.support.project import files
from tests.support.repos import ScratchRepo, write_files


def _beside_bare(folder, workload, runs):
    with w.provider(workload.latency) as url:
        pairs = []
        for _ in range(runs):
            place, run = w.embedded(folder, workload, url)
            pairs.append((run, w.bare(place, workload, url)))
    return [w.middle(side) for side in zip(*pairs, strict=True)]


def throughput(folder):
    for name, workload, runs, most in [
        ("small", SMALL, 5, None),
        ("large", LARGE, 5, 2),
        ("realistic", REALISTIC, 1, 1.1),
    ]:
        ours, bare = _beside_bare(folder, workload, runs)
        yield noted(f"{name}, {workload.cases:,} x {workload.repeats}: the bare loop", bare.seconds, " s")
        yield noted(f"{name}: fairdraw", ours.seconds, " s")
        ratio = f"{name}: times the bare loop", ours.seconds / bare.seconds
        yield at_most(*ratio, most) if most else noted(*ratio)
        if workload is LARGE:
            yield at_most("large: memory", ours.megabytes, 150, " MB")


def start_up(folder):
    with w.provider() as url:
        runs = [
            w.project(folder, Workload(1).files(), SMALL.settings(url))[1]("run", PYTHONPROFILEIMPORTTIME=1)
            for _ in range(5)
        ]
    seconds = [sum(map(int, re.findall(r"import time: +(\d+)", run.err))) / 1e6 for run in runs]
    yield at_most("the imports of a local run", median(seconds), 0.25, " s")


def installed_size(folder):
    w.install(folder, w.HERE.parents[1], "--constraint", w.HERE.parents[1] / "constraints.txt")
    kilobytes = int(subprocess.check_output(["du", "-sk", folder]).split()[0])
    yield at_most("a virtual environment with pip, fairdraw and bytecode", kilobytes / 1024, 200, " MB")


def trials(folder):
    variants = ["--set", "target.params.temperature=0", "--set", "target.params.temperature=1", "-k", "1"]
    with w.provider() as url:
        for workload in Workload(10), Workload(10_000):
            _, fairdraw = w.project(folder, workload.files(), workload.settings(url))
            size = f"{workload.cases:,} cases"
            yield at_most(f"`try`, five of {size}", fairdraw("try", as_json=False).seconds, 1, " s")
            for what in "two variants", "the same again":
                run = fairdraw("compare", *variants, as_json=False)
                yield noted(f"`compare` on {size}: {what}", run.seconds, " s")


def metrics(folder):
    """A commit and its baseline, with and without 20 tags and 5 more metrics, each under a rule."""
    rules = [{"tag": f"t{n}", "tolerance": 0.2, "min": 0.5} for n in range(20)]
    rules += [{"metric": name, "max_increase": 1} for name in ("cost", "tokens")]
    rules += [{"metric": "degraded", "max": 0}, {"metric": "latency_p95", "max": 60}]
    rules += [{"metric": "f1", "scorer": "contains", "class": "Yes", "min": 0.5}]
    plain = [{"question": f"{n}: {w.QUESTION}"} for n in range(LARGE.cases)]
    tagged = [case | {"tags": f"t{n % 20}"} for n, case in enumerate(plain)]

    def cpu_seconds(url, cases, **more):
        place, fairdraw = w.project(folder, {}, LARGE.settings(url) | {"data_dir": mkdtemp(dir=folder)})
        ScratchRepo(place).commit(files(LARGE.suite(**more), cases))
        write_files(place, files(LARGE.suite("reworded ", **more)))
        run = fairdraw("run")
        assert (run.job["calls"], run.job["result"]["verdict"]) == (2 * LARGE.calls, "pass")
        return run.cpu_seconds

    with w.provider() as url:
        ratios = [cpu_seconds(url, tagged, gate={"rules": rules}) / cpu_seconds(url, plain) for _ in range(5)]
    yield at_most("large with 25 metrics under rules, CPU time over that without", median(ratios), 1.1)


def million(folder):
    huge = Workload(50_000, 10)
    with w.provider() as url:
        large = w.middle([w.embedded(folder, LARGE, url)[1] for _ in range(3)])
        place, run = w.embedded(folder, huge, url)
        yield noted(f"{huge.calls:,} calls", run.seconds, " s")
        yield at_most(
            "time a call, times that of large", run.seconds / huge.calls / (large.seconds / LARGE.calls), 1.3
        )
        yield at_most("memory", run.megabytes, 500, " MB")
        stored = _double_the_draws(place / ".fairdraw" / "ledger.db")
        full, empty = [], []
        for turn in range(5):
            settings = SMALL.settings(url)
            empty.append(w.project(folder, SMALL.files(f"{turn} "), settings)[1]("run"))
            full.append(
                w.project(folder, SMALL.files(f"{turn} "), settings | {"data_dir": place / ".fairdraw"})[1](
                    "run"
                )
            )
            assert full[-1].job["calls"] == SMALL.calls
    slower = w.middle(full).seconds / w.middle(empty).seconds
    yield at_most(f"small on a ledger of {stored:,} draws, times an empty one", slower, 1.2)


def _double_the_draws(ledger):
    with closing(sqlite3.connect(ledger)) as db, db:
        for table in ("draws", "outputs", "scores", "replies"):
            rest = ", ".join(
                f'"{column[1]}"' for column in db.execute(f"PRAGMA table_info({table})").fetchall()[1:]
            )
            db.execute(f"INSERT INTO {table} SELECT substr(key, 1, 31) || 'x', {rest} FROM {table}")
        return db.execute("SELECT count(*) FROM draws").fetchone()[0]


def rescoring(folder):
    workload = Workload(10_000, 10)
    with w.provider() as url:
        place, fairdraw = w.project(folder, workload.files(scorers=[w.CONTAINS]), workload.settings(url))
        outputs = fairdraw("run").job["calls"]
    scorers = [{"type": "contains", "value": "refund"}, {"type": "length", "max": 1000}]
    write_files(place, files(workload.suite(scorers=scorers)))
    run = fairdraw("rescore")
    assert (run.job["calls"], run.job["result"]["mean"], run.job["progress"]["done"]) == (0, 1, outputs)
    yield at_least(
        f"{outputs:,} outputs with two new mechanical scorers, a second", outputs / run.seconds, 40_000
    )
    yield at_most("memory", run.megabytes, 300, " MB")


def long_outputs(folder):
    workload = Workload(5000, 1)
    with w.provider(sentences=1600) as url:
        place, fairdraw = w.project(folder, workload.files(), workload.settings(url))
        runs = {"run": fairdraw("run")}
    write_files(place, files(workload.suite(scorers=[w.CONTAINS | {"value": "depot"}])))
    runs["rescore"] = fairdraw("rescore")
    runs["diff"] = fairdraw("diff", runs["run"].job["id"], "--show", "all")
    runs["export"] = fairdraw("export", "-o", "export.jsonl", as_json=False)
    for name, run in runs.items():
        yield noted(f"`{name}` of 5,000 outputs of 100 KB, in {run.seconds:.1f} s", run.megabytes, " MB")


def python_target(folder):
    workload = Workload(10_000)
    made = workload.files(target={"python": "app:answer"}, scorers=[w.CONTAINS])
    run = w.project(folder, made | {"app.py": "def answer(case):\n    return 'Yes'\n"}, {})[1]("run")
    assert run.job["result"]["mean"] == 1
    yield at_least("draws a second", run.job["progress"]["done"] / run.seconds, 2000)


_LOAD = """
import pathlib
from runner.suites.load import load_suite
from runner.git.trees import WorkingTree
print(len(load_suite(WorkingTree(pathlib.Path.cwd()), "fairdraw.yaml").cases))
"""


def loading(folder):
    workload = replace(LARGE, cases=100_000)
    place, fairdraw = w.project(folder, workload.files(), workload.settings("http://127.0.0.1:1/v1"))
    run = w.timed(sys.executable, "-c", _LOAD, cwd=place)
    assert int(run.out) == workload.cases
    yield at_most(f"loading {workload.cases:,} cases", run.seconds, 3, " s")
    yield at_most("memory", run.megabytes, 400, " MB")
    checked = fairdraw("check")
    yield noted("`check`, which also renders them and looks for their draws", checked.seconds, " s")
    yield noted("memory", checked.megabytes, " MB")
