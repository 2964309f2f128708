"""Takes a scorer the way a job does: from the suite, through a stored identity, to a worker."""

from dataclasses import dataclass, field

import orjson

from scorers.output import Output
from scorers.registry import check_from, scorer_for
from scorers.run import score_now


def renderer(fields):
    def render(value):
        if isinstance(value, list):
            return [render(item) for item in value]
        if isinstance(value, dict):
            return {key: render(item) for key, item in value.items()}
        return fields[value.strip("{} ")] if isinstance(value, str) and value.startswith("{{") else value

    return render


def check(kind, case=None, **options):
    bound = scorer_for({"type": kind, **options}).bind(renderer(case or {}), case or {})
    return check_from(orjson.loads(orjson.dumps(bound.identity())))


def scored(output, kind, case=None, **options):
    return score_now(check(kind, case, **options), Output(output) if isinstance(output, str) else output)


def value(output, kind, case=None, **options):
    score = scored(output, kind, case, **options)
    assert score.value == 1 or score.reason
    return score.value


@dataclass
class Scripted:
    """Answers a scorer's calls with these replies in turn, and then the last one for ever."""

    replies: list
    calls: list = field(default_factory=list)

    async def _reply(self, *call):
        self.calls.append(call)
        reply = self.replies[min(len(self.calls), len(self.replies)) - 1]
        if isinstance(reply, Exception):
            raise reply
        return reply(*call) if callable(reply) else reply

    ask = embed = run_function = _reply

    @property
    def prompt(self):
        return self.calls[-1][1][0]["content"]
