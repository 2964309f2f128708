"""A small RAG app. It uses only the standard library, so it needs no `setup`."""

import json
import os
import re
import urllib.request
from pathlib import Path

MODEL = "gpt-5.4-mini"
SYSTEM = "Answer in one sentence from the passages alone. End with the id of your source, like [shipping]."
CORPUS = [json.loads(line) for line in Path(__file__).with_name("corpus.jsonl").read_text().splitlines()]


def words(text):
    return set(re.findall(r"[a-z]{3,}", text.lower()))


def retrieve(question, count=2):
    return sorted(CORPUS, key=lambda passage: -len(words(passage["text"]) & words(question)))[:count]


def complete(prompt):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
    request = urllib.request.Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        data=json.dumps({"model": MODEL, "messages": messages}).encode(),
        headers={
            "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
            "Content-Type": "application/json",
        },
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def answer(case):
    passages = retrieve(case["question"])
    listed = "\n".join(f"[{passage['id']}] {passage['text']}" for passage in passages)
    return {"text": complete(f"{listed}\n\nQuestion: {case['question']}"), "context": passages}
