"""The jobs that are timed, and the timing of a process."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.support.project import JUDGE, files, suite
from tests.support.repos import write_files
from tests.support.service import FAIRDRAW, environment, write_settings

HERE = Path(__file__).parent
QUESTION = "My order is nine days late and nobody answers the phone. " * 8 + "Will you refund it?"
CONTAINS = {"type": "contains", "value": "Yes"}


@dataclass(frozen=True)
class Workload:
    """Each draw is one call to the model and one to the judge."""

    cases: int
    repeats: int = 3
    concurrency: int = 64
    latency: float = 0

    @property
    def calls(self):
        return 2 * self.cases * self.repeats

    def suite(self, prompt="", **more):
        target = {"model": "lab/small", "prompt": prompt + "{{ question }}"}
        return (
            suite(target=target, scorers=[CONTAINS, JUDGE], repeats=self.repeats, budget_usd=100_000) | more
        )

    def files(self, prompt="", **more):
        return files(
            self.suite(prompt, **more), [{"question": f"{n}: {QUESTION}"} for n in range(self.cases)]
        )

    def settings(self, url):
        prices = {model: {"input": 1.0, "output": 2.0} for model in ("small", "judge")}
        return {
            "providers": {"lab": {"base_url": url, "max_concurrency": self.concurrency, "prices": prices}}
        }


SMALL = Workload(120)
LARGE = Workload(2000)
REALISTIC = Workload(1000, concurrency=256, latency=0.5)


@dataclass(frozen=True)
class Timed:
    seconds: float
    megabytes: float
    out: str
    cpu_seconds: float = 0
    err: str = ""

    @property
    def job(self):
        job = json.loads(self.out)
        assert job["state"] == "done", job
        return job


@contextmanager
def provider(latency=0, sentences=9):
    with subprocess.Popen(
        [sys.executable, HERE / "provider.py", str(latency), str(sentences)], stdout=subprocess.PIPE
    ) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.kill()


# A child's peak memory starts from its parent's, so a small process does the starting.
_METER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
print("\\n", seconds, cpu, usage.ru_maxrss, os.waitstatus_to_exitcode(status), file=sys.stderr)
"""


def timed(*command, cwd=None, env=None):
    """Wall time from start to exit, and peak memory."""
    metered = [sys.executable, "-S", "-c", _METER, *map(str, command)]
    done = subprocess.run(metered, cwd=cwd, env=environment(env), capture_output=True, text=True)
    seconds, cpu, peak, code = done.stderr.splitlines()[-1].split()
    assert code == "0", done.stderr
    megabytes = int(peak) / (2**20 if sys.platform == "darwin" else 2**10)
    return Timed(float(seconds), megabytes, done.stdout, float(cpu), done.stderr)


def install(folder, *what):
    """Make a virtual environment with these packages, and return its Python."""
    uv, python = shutil.which("uv") or Path(sys.executable).with_name("uv"), folder / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "-p", python, *what], check=True)
    return python


def middle(runs):
    return Timed(median(run.seconds for run in runs), max(run.megabytes for run in runs), runs[-1].out)


def project(parent, made, settings):
    """A new folder with these files and an empty ledger, and a function that runs fairdraw in it."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    write_files(folder, made)
    config = write_settings(folder.with_suffix(".toml"), {"data_dir": folder / ".fairdraw"} | settings)

    def fairdraw(*words, as_json=True, **env):
        return timed(
            FAIRDRAW, *words, *["--json"] * as_json, cwd=folder, env=env | {"FAIRDRAW_CONFIG": config}
        )

    return folder, fairdraw


def embedded(parent, workload, url):
    folder, fairdraw = project(parent, workload.files(), workload.settings(url))
    run = fairdraw("run")
    assert (run.job["calls"], run.job["result"]["mean"]) == (workload.calls, 1)
    return folder, run


def bare(folder, workload, url):
    return timed(sys.executable, HERE / "bare.py", url, workload.repeats, workload.concurrency, cwd=folder)


def milliseconds(action, times=9):
    spans = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        spans.append(time.perf_counter() - began)
    return 1000 * median(spans)
