"""The trial of bad moments: many jobs side by side, each with an outage of its own."""

import json
import random
import re
import time
from dataclasses import dataclass
from statistics import fmean

from benchmarks.chaos.fleet import fleet
from benchmarks.findings import at_least, at_most, noted
from tests.support.project import CONTAINS, JUDGE, number, verdict
from tests.support.provider import Answer, Hang, Status

CASES, REPEATS = 20, 3
ALWAYS_FAIL = range(4, 7)

APP = """\
import json, os, pathlib, sqlite3, sys, urllib.request

def ask(model, text):
    body = json.dumps({{"model": model, "messages": [{{"role": "user", "content": text}}]}}).encode()
    try:
        with urllib.request.urlopen("{url}/chat/completions", body) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]
    except OSError:
        raise sqlite3.OperationalError("the database is locked") from None

def answer(case):
    return ask("small", pathlib.Path("version").read_text() + " " + case["question"])

def score(output, case):
    return bool(ask("judge", case["question"]))

if __name__ == "__main__":
    for line in sys.stdin:
        try:
            reply = {{"output": answer(json.loads(line))}}
        except sqlite3.OperationalError as error:
            reply = {{"error": str(error)}}
        print(os.environ["FAIRDRAW_REPLY"], json.dumps(reply), flush=True)
"""

# For each form of outage: the kind of suite, the model that has the outage, and what it then answers.
FORMS = {
    "a model's 400s": ("model", "small", Status(400)),
    "a model's empty 200s": ("model", "small", Answer("")),
    "a Python app's exceptions": ("python", "small", Status(400)),
    "a command's errors": ("command", "small", Status(400)),
    "an HTTP app's 500s": ("http", "small", Status(500)),
    "an HTTP app's time-outs": ("http", "small", Hang()),
    "a judge's 400s": ("judge", "judge", Status(400)),
    "a judge's empty 200s": ("judge", "judge", Answer("")),
    "a Python scorer's exceptions": ("scorer", "judge", Status(400)),
}


@dataclass
class Scenario:
    form: str
    regressed: bool = False
    start: int = 0  # the outage begins with this call, counted over both sides
    seconds: float = 0.0
    failure_rate: float = 0.0
    calls: int = 0
    began: float | None = None

    def answer(self, call, chance):
        _, model, fault = FORMS[self.form]
        if call.model == model:
            self.calls += 1
            if self.calls > self.start:
                self.began = self.began or time.monotonic()
                if time.monotonic() - self.began < self.seconds:
                    return fault
        if call.model == "judge":
            return verdict(1)
        if self.failure_rate:
            return Status(400) if chance.random() < self.failure_rate else "right"
        if number(call) in ALWAYS_FAIL:
            return Status(400)
        return "wrong" if self.regressed and "v2" in call.prompt and number(call) >= 10 else "right"


def _suite(kind, name, version, url):
    prompt = version + " {{ question }}"
    app = {"sources": ["app.py", "version"], "concurrency": 2}
    endpoint = {
        "url": f"{url}/chat/completions?commit={{{{ sha }}}}",
        "body": {"model": "small", "messages": [{"role": "user", "content": prompt}]},
        "output": "$.choices[0].message.content",
    }
    targets = {
        "python": {"python": "app:answer", **app},
        "command": {"command": ["python3", "-S", "app.py"], **app},
        "http": {"http": endpoint, "timeout": 10},
    }
    scorers = {"judge": [JUDGE], "scorer": [{"type": "python", "function": "app:score"}]}
    return {
        "name": name,
        "cases": f"{name}.jsonl",
        "target": targets.get(kind, {"model": "lab/small", "prompt": prompt, "params": {"max_tokens": 20}}),
        "scorers": [CONTAINS, *scorers.get(kind, [])],
        "repeats": REPEATS,
    }


def _commit_suites(it, scenarios):
    """A suite for each scenario on main, and one commit that edits them all."""

    def suites(version):
        made = {
            name: _suite(FORMS[each.form][0], name, version, it.fake.url) for name, each in scenarios.items()
        }
        return {f"{name}.yaml": json.dumps(suite) for name, suite in made.items()} | {"version": version}

    cases = {
        f"{name}.jsonl": "".join(
            json.dumps({"id": f"c{n}", "question": f"tag:{name} case-{n}"}) + "\n" for n in range(CASES)
        )
        for name in scenarios
    }
    it.project.push(**suites("v1"), **cases, **{"app.py": APP.format(url=it.fake.url)})
    return it.project.propose("edit", **suites("v2"))


def _figures(job):
    if not (result := job["result"]):
        return job["state"], job["error"]
    means = result["mean"], result["baseline"] and result["baseline"]["mean"]
    return result["verdict"], *means, result["errored_draws"] / result["repeats"], result["unscored_draws"]


def bad_moments(folder, postgres, jobs=200, steady=20, longest=60, workers=3):
    chance = random.Random(jobs)
    calm = {f"calm{n}": Scenario(form, bool(n % 2)) for n, form in enumerate(sorted([*FORMS] * 2))}
    flaky = {f"flaky{n}": Scenario("a model's 400s", failure_rate=0.1) for n in range(steady)}
    hit = {
        f"hit{n}": Scenario(
            [*FORMS][n % len(FORMS)],
            regressed=chance.random() < 0.5,
            start=max(0, chance.randrange(-10, 2 * (CASES - len(ALWAYS_FAIL)) * REPEATS)),
            seconds=longest ** chance.random(),  # short outages are the harder ones, so there are more
        )
        for n in range(jobs)
    }
    scenarios = hit | calm | flaky
    with fleet(folder, postgres, workers=workers, latency=0.05, max_concurrency=256) as it:
        it.fake.answer = lambda call: scenarios[re.search(r"tag:(\w+)", call.prompt)[1]].answer(call, chance)
        sha = _commit_suites(it, scenarios)

        def run(names):
            posted = {name: it.post(sha, suite=f"{name}.yaml") for name in names}
            return {name: it.client.wait(job, 900) for name, job in posted.items()}

        ended = run(scenarios)
        # An error before the outage is not posted again, so it counts as a miss.
        again = [name for name in hit if ended[name]["state"] == "error" and hit[name].began]
        time.sleep(max([0, *(hit[name].began + hit[name].seconds - time.monotonic() for name in again)]))
        ended |= run(again)
    usual = {(each.form, each.regressed): _figures(ended[name]) for name, each in calm.items()}
    assert {figures[0] for figures in usual.values()} == {"pass", "fail"}, usual
    wrong = [name for name, each in hit.items() if _figures(ended[name]) != usual[each.form, each.regressed]]
    for name in wrong:
        print(f"  {hit[name]}: {_figures(ended[name])}, not {usual[hit[name].form, hit[name].regressed]}")
    discarded = {name: job["result"]["discarded_draws"] for name, job in ended.items() if name not in hit}
    lost = (
        100 * sum(map(discarded.get, flaky)) / sum(each.calls * each.failure_rate for each in flaky.values())
    )
    share = 100 * (1 - len(wrong) / jobs)
    yield at_least(f"of {jobs} jobs with an outage of 1 to {longest} s, as if undisturbed", share, 99, "%")
    yield noted("of them, after an error and a second post", len(again))
    yield at_most("draws discarded with no outage", sum(map(discarded.get, calm)), 0)
    yield at_most("of a steady 10% of failures, discarded", lost, 3, "%")
    yield noted("the mean of those jobs", fmean(ended[name]["result"]["mean"] for name in flaky))
