"""The same job on DeepEval, set up to be as quick as its options allow.

Usage: python on_deepeval.py URL REPEATS CONCURRENCY, beside cases.jsonl. It prints how many outputs passed.
"""

import asyncio
import json
import sys
from pathlib import Path

import deepeval
import openai
from deepeval.evaluate import configs
from deepeval.metrics import GEval, PatternMatchMetric
from deepeval.models import OpenAIModel
from deepeval.test_case import LLMTestCase, SingleTurnParams

URL, REPEATS, CONCURRENCY = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


async def answer_all(questions):
    """DeepEval calls no target, so its user does."""
    waiting, answered = iter(questions), []
    client = openai.AsyncOpenAI(base_url=URL, api_key="none")

    async def consume():
        for question in waiting:
            messages = [{"role": "user", "content": question}]
            [choice] = (await client.chat.completions.create(model="small", messages=messages)).choices
            answered.append(LLMTestCase(input=question, actual_output=choice.message.content))

    await asyncio.gather(*(consume() for _ in range(CONCURRENCY)))
    await client.close()
    return answered


def polite():
    # Without a client it opens one for each call, and without steps it asks the judge to write them.
    shared = {"async_http_client": openai.DefaultAsyncHttpxClient()}
    free = {"cost_per_input_token": 0, "cost_per_output_token": 0}
    return GEval(
        name="polite",
        model=OpenAIModel("geval", base_url=URL, api_key="none", **shared, **free),
        evaluation_steps=["Is this polite?"],
        evaluation_params=[SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT],
    )


rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
run = deepeval.evaluate(
    test_cases=asyncio.run(answer_all([row["question"] for row in rows] * REPEATS)),
    metrics=[PatternMatchMetric("Yes.*"), polite()],
    async_config=configs.AsyncConfig(max_concurrent=CONCURRENCY),
    cache_config=configs.CacheConfig(use_cache=False, write_cache=False),
    display_config=configs.DisplayConfig(print_results=False, show_indicator=False, inspect_after_run=False),
)
print("\n", sum(each.success for each in run.test_results))
