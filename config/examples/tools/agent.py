"""A small tool-using agent on the official OpenAI client, with nothing in it for fairdraw's sake."""

import json

from openai import OpenAI

MODEL = "gpt-5.4-mini"
MOST_STEPS = 4
SYSTEM = "You handle orders. Look an order up before you act on it, and cancel it only if it is still packed."
ORDERS = {"A17": "packed", "B42": "shipped"}

client = OpenAI()


def find_order(order):
    """Give the state of an order."""
    return ORDERS.get(order, "no such order")


def cancel_order(order):
    """Cancel an order."""
    return "cancelled" if ORDERS.get(order) == "packed" else "refused"


FUNCTIONS = {function.__name__: function for function in (find_order, cancel_order)}
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": PARAMETERS}}
    for name, tool in FUNCTIONS.items()
]


def run(call):
    if call.name not in FUNCTIONS:
        return "no such tool"
    return FUNCTIONS[call.name](**json.loads(call.arguments))


def answer(case):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": case["message"]}]
    calls = []
    for _ in range(MOST_STEPS):
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            break
        calls += message.tool_calls
        messages.append(message)
        messages += [
            {"role": "tool", "tool_call_id": call.id, "content": run(call.function)}
            for call in message.tool_calls
        ]
    return {"text": message.content, "tool_calls": calls}
