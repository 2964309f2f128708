"""The demo's repository, a shop's support bot, and the simulated model that plays bot and judge."""

import json
import random
from collections import Counter
from itertools import product

from aiohttp import web

PROMPT_FILE = "prompts/system.md"
FIRST_PROMPT = "You answer a shop's customers. Quote the exact figure from the policy.\n"
FRIENDLY_PROMPT = "You answer a shop's customers kindly. Quote the exact figure from the policy.\n"
HASTY_PROMPT = "You answer a shop's customers, warmly. Keep it brief.\n"

_SUITE = f"""\
name: support
cases: evals/cases.jsonl
target:
  model: simulated/bot
  system: {{file: {PROMPT_FILE}}}
  prompt: "{{{{ question }}}}"
  params: {{max_tokens: 60}}
scorers:
  - {{type: contains, value: "{{{{ answer }}}}"}}
  - {{type: judge, name: helpful, model: simulated/judge, rubric: "Resolves: {{{{ question }}}}"}}
repeats: 3
gate: {{tolerance: auto}}
"""
_GOODS = ("kettle", "toaster", "blender", "lamp", "desk", "chair", "heater", "fan", "radio", "scale")
_TOPICS = {
    "warranty": ("How long is the warranty on the {}?", "{} months"),
    "returns": ("How long do I have to return the {}?", "{} days"),
    "delivery": ("How soon will the {} arrive?", "{} hours"),
    "postage": ("What does it cost to post the {}?", "{} euros"),
    "repair": ("How long does a repair of the {} take?", "{} days"),
    "refund": ("When will I be refunded for the {}?", "{} days"),
    "discount": ("What is the student discount on the {}?", "{} percent"),
    "deposit": ("What deposit reserves the {}?", "{} euros"),
    "spares": ("For how long do you stock parts for the {}?", "{} months"),
    "pickup": ("How long will the store hold my {}?", "{} hours"),
    "bulk": ("What is the smallest bulk order of the {}?", "{} units"),
    "trade-in": ("What do I get for trading in an old {}?", "{} euros"),
}
_CASES = [
    {"id": f"{topic}-{good}", "question": question.format(good), "answer": answer.format(10 + place % 37)}
    for place, ((topic, (question, answer)), good) in enumerate(product(_TOPICS.items(), _GOODS))
]
_PLACES = {case["question"]: place for place, case in enumerate(_CASES)}
_NEED_THE_INSTRUCTION = (2, 15, 33, 51)  # cases that the bot gets right only when told to quote the figure
_EVASION = "That depends. Please see the policy pages on our site."

FILES = {
    "fairdraw.yaml": _SUITE,
    "evals/cases.jsonl": "".join(f"{json.dumps(case)}\n" for case in _CASES),
    PROMPT_FILE: FIRST_PROMPT,
}


class SimulatedModel:
    """Its nth answer to a request is the same in every demo, whatever order the calls come in."""

    def __init__(self) -> None:
        self._asked: Counter[str] = Counter()

    @property
    def calls(self) -> int:
        return self._asked.total()

    async def chat_completion(self, request: web.Request) -> web.Response:
        asked = await request.json()
        prompt = "\n".join(message["content"] for message in asked["messages"])
        text = self._answer(asked["model"], prompt, question=asked["messages"][-1]["content"])
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(prompt) // 4 + 1, "completion_tokens": len(text) // 4 + 1}
        return web.json_response({"model": asked["model"], "choices": [choice], "usage": usage})

    def _answer(self, model: str, prompt: str, question: str) -> str:
        self._asked[prompt] += 1
        if model == "judge":
            evasive = _EVASION in prompt
            reasoning = (
                "It sends the customer away without the figure." if evasive else "It gives the figure."
            )
            return json.dumps({"reasoning": reasoning, "score": 0 if evasive else 1})
        place = _PLACES[question]
        luck = random.Random(f"{self._asked[prompt]} {prompt}").random()
        right = luck < _chance(place, told_to_quote="exact figure" in prompt)
        return f"Our policy says {_CASES[place]['answer']}." if right else _EVASION


def _chance(place: int, told_to_quote: bool) -> float:
    """Most cases are stable, a sixth are unstable and a few always fail, as in real suites."""
    if place in _NEED_THE_INSTRUCTION:
        return float(told_to_quote)
    if place % 6 == 1:
        return 0.6
    return 0.0 if place % 12 == 4 else 1.0
