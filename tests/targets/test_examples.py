"""The shipped examples, through the command line, as a user who copied them runs them."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.provider import FakeProvider
from tests.support.service import cli

EXAMPLES = Path(__file__).parents[2] / "config/examples"


def quote_the_first_passage(call):
    return call.messages[-1]["content"].splitlines()[0]


def look_up_but_never_cancel(call):
    order = re.search(r"[A-Z]\d\d", call.messages[1]["content"])
    if order and call.messages[-1]["role"] == "user":
        return [{"name": "find_order", "arguments": {"order": order[0]}}]
    return "Done."


@pytest.mark.parametrize(
    ("example", "model", "calls", "mean"),
    [
        ("rag", quote_the_first_passage, 10, 1),
        ("tools", look_up_but_never_cancel, 11, 11 / 12),  # one case of six loses half its weight
    ],
)
def test_an_example_runs(tmp_path, example, model, calls, mean):
    folder = shutil.copytree(EXAMPLES / example, tmp_path / example)
    suite = folder / "fairdraw.yaml"
    # Each further process would spend seconds on importing the OpenAI client.
    quick = suite.read_text().replace("target:\n", "target:\n  concurrency: 1\n")
    suite.write_text(re.sub(r"(?m)^repeats:.*\n", "", quick) + "repeats: 1\n")
    with FakeProvider(model, key="the-real-key") as fake:
        env = {"OPENAI_BASE_URL": fake.url, "OPENAI_API_KEY": fake.key, "VIRTUAL_ENV": sys.prefix}
        ran = cli("run", "--json", cwd=folder, env=env)
    assert ran.code == 0, ran.err
    assert (ran.json["result"]["mean"], fake.total) == (pytest.approx(mean), calls)
    assert ran.json["cost_usd"] > 0
