"""A service with a short history: a reference, a new rubric, a noise floor and a red pull request."""

import asyncio
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

from tests.support.github import Recorder
from tests.support.project import Project, steered
from tests.support.provider import Answer, FakeProvider, Status
from tests.support.service import Client, Deployment

ODD_ID = "../a b?c=d&e#<i>%2F é"
HOSTILE = "<script>document.title='run'</script><img src=x> {{7*7}} \x1b[31m"
IDS = [f"plan-{number}" for number in range(29)] + [ODD_ID]
BROKEN = [*IDS[:5], ODD_ID]
LONG_NOTE = "Bought last spring. " * 50 + "Shipped to ZÜRICH."
RUBRIC = "Is the answer helpful, and does it give the right number of days for a refund?"
REPOS = ("app", "other", "decisions", "drift", "judge", "lists", "quarantine", "reasons", "code")


def suite(system, rubric=RUBRIC, **target):
    cases = [
        {"id": id, "question": f"Refunds for {id}?", "expected": "30 days", "tags": [f"team-{number // 4}"]}
        for number, id in enumerate(IDS)
    ]
    cases[3]["note"] = LONG_NOTE
    scorers = [
        {"type": "contains", "value": "{{ expected }}"},
        {"type": "judge", "model": "lab/judge", "rubric": rubric},
    ]
    system = f"You answer the customers of a shop. {system}"
    target = {"model": "lab/small", "system": system, "prompt": "{{ question }}", **target}
    files = {"name": "support", "cases": cases, "target": target, "scorers": scorers, "repeats": 3}
    return {"fairdraw.yaml": json.dumps(files | {"quarantine": "quarantine.yaml"}, ensure_ascii=False)}


class Model:
    """Told to be brief, it gets six cases wrong and at times refuses plan-7. Told to wait, it waits.

    It never gets plan-28 right, and the judge wavers over plan-9. Other suites steer it with their prompts.
    """

    def __init__(self):
        self.go = threading.Event()
        self.seen = Counter()
        self.judge_build = None

    async def __call__(self, call):
        text = json.dumps(call.body, ensure_ascii=False)
        self.seen[text] += 1
        while "Wait." in text and not self.go.is_set():
            await asyncio.sleep(0.02)
        if "case-" in text:
            return Answer(steered(call), build=self.judge_build if call.model == "judge" else None)
        if call.model == "judge":
            if "14 days" in text:
                return json.dumps({"reasoning": "The policy says 30 days.", "score": 0})
            return json.dumps({"reasoning": "Fine.", "score": self.seen[text] % 2 if "plan-9" in text else 1})
        asked = call.prompt.partition("Refunds for ")[2].removesuffix("?")
        if "Be brief." in text and asked == "plan-7" and self.seen[text] % 3 == 2:
            return Status(400, {"error": {"message": "Blocked by the filter", "code": "content_filter"}})
        if asked == "plan-28" or ("Be brief." in text and asked in BROKEN):
            return Answer(HOSTILE + " 14 days" if asked == ODD_ID else f"For {asked}, refunds take 14 days.")
        return f"For {asked}, refunds take 30 days."


@dataclass
class Site:
    service: Deployment
    model: Model
    webhook: Recorder

    def project(self, name):
        return Project(self.service.folder.parent / name, name, self.service, None)

    def tell_story(self):
        self.repo = app = self.project("app")
        parked = [{"case": "plan-20", "owner": "ada", "reason": "ambiguous", "review_by": "2020-01-01"}]
        files = suite("Be kind.", "Helpful?") | {"quarantine.yaml": json.dumps(parked)}
        reference = {"repo": "app", "sha": app.commit(files, "Add the suite"), "reason": "release 1"}
        assert app.client.post("/v1/reference", reference).status < 300
        self.first = app.result()["job"]
        self.rubric_sha = app.commit(suite("Be kind."), "Sharpen the rubric")
        self.main = app.result(app.commit({"README.md": "Hello"}, "Add a README"))["job"]
        self.floor = app.result(kind="noise_floor", repeats=4)["job"]
        app.branch("brief")
        self.started = app.result(app.commit({"README.md": "Hi"}, "Greet briefly"), pr="7")["job"]
        brief = suite("Be brief.", params={"temperature": 0.5})
        self.failed = app.result(app.commit(brief, "Shorten it"), pr="7")["job"]
        return self


@contextmanager
def running_site(folder, **stores):
    model = Model()
    with FakeProvider(model) as fake, Recorder() as webhook:
        repos = {name: {"url": str(folder / name)} for name in REPOS}
        repos["app"]["daily_budget_usd"] = 50
        repos["drift"]["webhook"] = {"url": webhook.url, "secret_env": "SECRET"}
        repos["code"] |= {"run_code": True, "sandbox": "none"}
        settings = {"providers": {"lab": fake.settings()}, "repos": repos}
        with Deployment(folder / "service", settings, env={"SECRET": "s"}, **stores) as service:
            yield Site(service, model, webhook).tell_story()


class Visitor:
    """A browser's part in signing in, by hand."""

    def __init__(self, site, token):
        self.client, self.origin, self.cookie = Client(site.service.port), site.service.url, ""
        self.token = token

    def post(self, path, headers=None, **form):
        usual = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": self.cookie}
        sent = {"Origin": self.origin} if headers is None else headers
        return self.client.request("POST", path, urlencode(form), usual | sent)

    def sign_in(self):
        self.cookie = self.post("/sign-in", token=self.token).headers["Set-Cookie"].partition(";")[0]
        return self

    def get(self, path):
        return self.client.request("GET", path, headers={"Cookie": self.cookie, "Accept": "text/html"})

    def words(self, path):
        reply = self.get(path)
        assert reply.status == 200, reply.text.partition("<main")[2]
        return " ".join(re.sub("<[^>]*>", "", reply.text.partition('<main id="main">')[2]).split())


def signed_in(site, role="viewer", repo=None, name=None):
    return Visitor(site, site.service.token(role, repo, name)).sign_in()
