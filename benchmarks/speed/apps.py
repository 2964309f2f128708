"""Apps that take a second for each draw, on default settings, beside the limit at 64 draws at once."""

import math
import sys
import threading
from contextlib import contextmanager, suppress

import psutil

from benchmarks.findings import at_most, noted
from benchmarks.speed import workloads as w

WORKLOAD = w.Workload(200)
WAITING = math.ceil(WORKLOAD.cases * WORKLOAD.repeats / 64)
IMPORT_SECONDS = 1.5
# Busy and not asleep, and in small objects, as a real import is.
HEAVY = f"""
import time
began, table = time.process_time(), [(str(n), [n]) for n in range(450_000)]
while time.process_time() < began + {IMPORT_SECONDS}:
    pass
"""
SYNC = HEAVY + "def answer(*_):\n    time.sleep(1)\n    return 'Yes'\n"
ASYNC = "import asyncio" + HEAVY + "async def answer(_):\n    return await asyncio.sleep(1, 'Yes')\n"
SCORER = SYNC.replace("'Yes'", "True")
LOOP = """
import os, sys, time
for line in sys.stdin:
    time.sleep(1)
    print(os.environ["FAIRDRAW_REPLY"], '{"output": "Yes"}', flush=True)
"""


@contextmanager
def _memory():
    """Peaks of all processes under this one together, with each shared page counted once. Needs Linux."""
    peaks, over = [0], threading.Event()

    def watch():
        while not over.wait(3):
            with suppress(psutil.Error, AttributeError):
                peaks.append(sum(each.memory_full_info().pss for each in psutil.Process().children(True)))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        over.set()
        watcher.join()


def _measure(folder, name, limit, code, **suite):
    made = WORKLOAD.files(**{"scorers": [w.CONTAINS]} | suite) | code
    with _memory() as peaks:
        run = w.project(folder, made, {})[1]("run")
    assert (run.job["result"]["mean"], run.job["progress"]["done"]) == (1, WORKLOAD.cases * WORKLOAD.repeats)
    yield at_most(
        f"{name}, in {run.seconds:.1f} s: times the limit of {limit:g} s", run.seconds / limit, 1.15
    )
    memory = "memory of all processes", max(peaks) / 2**20
    yield at_most(*memory, 600, " MB") if max(peaks) else noted(f"{memory[0]}: not measured", 0)


def python_app(folder):
    for name, code in (("sync", SYNC), ("async", ASYNC)):
        target = {"python": "app:answer"}
        yield from _measure(folder, name, IMPORT_SECONDS + WAITING, {"app.py": code}, target=target)


def python_scorer(folder):
    code = {"app.py": "def answer(case):\n    return case['question']\n", "checks.py": SCORER}
    suite = {"target": {"python": "app:answer"}, "scorers": [{"type": "python", "function": "checks:answer"}]}
    yield from _measure(folder, "a scorer", IMPORT_SECONDS + WAITING, code, **suite)


def command_app(folder):
    target = {"command": [sys.executable, "app.py"]}
    yield from _measure(folder, "a light program", WAITING, {"app.py": LOOP}, target=target)
    heavy = {"app.py": HEAVY + LOOP}
    yield from _measure(folder, "a heavy program", IMPORT_SECONDS + WAITING, heavy, target=target)


def http_app(folder):
    with w.provider(latency=1) as url:
        http = {"url": url, "body": {"model": "{{ question }}"}, "output": "$.choices[0].message.content"}
        yield from _measure(folder, "an endpoint", WAITING, {"app.py": ""}, target={"http": http})
