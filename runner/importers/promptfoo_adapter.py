"""Runs the assertions and providers of a promptfoo configuration that need code.

`fairdraw import promptfoo` writes this file beside the suite, with those assertions and providers at
its end. It is yours to edit. It runs on Python 3.8 or later, and JavaScript needs `node`.
"""

from __future__ import annotations

import asyncio
import importlib
import json
import re
import shlex
import subprocess
import sys
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_FINISH = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}
_NODE = """
const [code, output, context] = JSON.parse(require("fs").readFileSync(0, "utf8"));
const reply = (value) => process.stdout.write("\\n" + JSON.stringify(value), () => process.exit(0));
async function load() {
  if (code.body) return new Function("output", "context", code.body);
  const module = await import(code.url);
  return code.name ? module[code.name] ?? module.default[code.name] : module.default;
}
load().then(async (call) => {
  try { reply({value: await call(output, context) ?? null}); }
  catch (error) { reply({thrown: String(error)}); }
});
"""


class Thrown(Exception):
    """The user's code raised on this output, which promptfoo scores as 0."""


def assertion(spec: dict[str, Any], shape: str, transforms: list[str]) -> Callable[[Any, Any], Any]:
    """A Python scorer. `shape` says how promptfoo presents this provider's replies."""

    def score(reply: dict[str, Any], case: dict[str, Any]) -> Any:
        variables = _variables(case)
        context = {"vars": variables, "test": {"vars": variables}, "config": spec.get("config")}
        output, given = _output(reply, shape), spec.get("value")
        value: Any = given if isinstance(given, dict) else _filled(given, variables)
        negated = spec["type"].startswith("not-")
        kind = spec["type"][4:] if negated else spec["type"]
        try:
            for transform in transforms:
                output = _run("javascript", transform, "get_transform", output, context)
            if kind in ("javascript", "python"):
                returned = _run(kind, value, "get_assert", output, context)
                return _graded(returned, negated, spec.get("threshold"), lenient=kind == "python")
            if kind == "finish-reason":
                holds = _FINISH.get(reply["finish_reason"], reply["finish_reason"]) == value.lower()
            elif kind == "is-valid-openai-tools-call":
                calls = [(call["arguments"], value.get(call["name"])) for call in reply["tool_calls"]]
                holds = bool(calls) and all(
                    schema is not None and _fits(given, schema) for given, schema in calls
                )
            else:
                holds = _holds(kind, value, spec.get("threshold", 5), _text(output))
        except Thrown as error:
            return {"score": 0, "reason": str(error)}
        return holds != negated or {"score": 0, "reason": f"{spec['type']} does not hold"}

    return score


def provider(name: str, config: dict[str, Any], prompt: Any) -> Callable[[Any], Any]:
    """A Python target for `echo`, `exec:COMMAND` or `file://PATH.py`."""
    function = _function(name, "call_api") if name.startswith("file://") else None

    async def answer(case: dict[str, Any]) -> Any:
        context, options = {"vars": _variables(case)}, {"id": name, "config": config}
        text = _filled(prompt, context["vars"])
        text = text if isinstance(text, str) else json.dumps(text, indent=2, ensure_ascii=False)
        if name == "echo":
            return text
        if function is None:
            command = [*shlex.split(name[len("exec:") :]), text, _text(options), _text(context)]
            return subprocess.check_output(command, text=True).strip()
        reply = await asyncio.get_running_loop().run_in_executor(None, function, text, options, context)
        reply = await reply if isinstance(reply, Awaitable) else reply
        if reply.get("error"):
            raise RuntimeError(reply["error"])
        return _text(reply["output"])

    return answer


def _variables(case: dict[str, Any]) -> dict[str, Any]:
    """A variable whose name fairdraw reserves was given a trailing underscore."""
    reserved = ("id_", "tags_", "severity_", "scorers_")
    return {name[:-1] if name in reserved else name: value for name, value in case.items() if name != "id"}


def _filled(value: Any, variables: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables) for item in value]
    if isinstance(value, str):
        return re.sub(r"\{\{\s*(\w+)\s*\}\}", lambda name: printed(variables.get(name[1])), value)
    return value


def printed(value: Any) -> str:
    """A variable as promptfoo's templates print it."""
    if isinstance(value, list):
        return ",".join(map(printed, value))
    return "" if value is None else "[object Object]" if isinstance(value, dict) else _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _output(reply: dict[str, Any], shape: str) -> Any:
    """In promptfoo, tool calls are the output, and structured output is data. Calls' ids are not kept."""
    text, calls = reply["text"], reply["tool_calls"]
    if calls and shape.startswith("anthropic"):
        uses = [
            {"type": "tool_use", "id": "", "name": call["name"], "input": call["arguments"]} for call in calls
        ]
        return "\n\n".join(map(_text, [text, *uses] if text else uses))
    if calls:
        functions = [{"name": call["name"], "arguments": _text(call["arguments"])} for call in calls]
        if shape.startswith("responses"):
            items = [{"type": "function_call", **function} for function in functions]
            return "\n".join(map(_text, [text, *items] if text else items))
        listed = [{"id": "", "type": "function", "function": function} for function in functions]
        return {"role": "assistant", "content": text, "tool_calls": listed} if text else listed
    data = _parsed(text)
    # A provider's data arrives as compact JSON, which tells it from text that holds JSON.
    is_data = shape.endswith("json") or (shape == "code" and text[:1] in "[{" and _text(data) == f"[{text}]")
    return data[0] if data and is_data else text


def _parsed(text: str) -> list[Any]:
    """The JSON value in a list, or an empty list."""
    try:
        return [json.loads(text, parse_constant=int)]  # `int` refuses NaN, as JavaScript does.
    except ValueError:
        return []


def comma_separated(text: str) -> list[str]:
    fields = re.findall(r'"((?:\\.|""|[^"\\])*)"|([^,\s][^,]*)', text, re.DOTALL)
    return [bare.strip() or re.sub(r'\\(["\\])|"(")', r"\1\2", quoted) for quoted, bare in fields]


def _holds(kind: str, value: Any, threshold: float, text: str) -> bool:
    if kind == "is-json":
        return any(_fits(found, value) for found in _parsed(text))
    if kind == "contains-json":
        return any(_fits(found, value) for found in _objects_in(text))
    if kind == "equals":
        return _parsed(text) == [value] if isinstance(value, (dict, list)) else text == _text(value)
    if kind == "starts-with":
        return text.startswith(value)
    if kind == "regex":
        return bool(_node({"body": "return new RegExp(context).test(output)"}, text, value))
    if kind == "word-count":
        return bool(value.get("min", 0) <= len(text.split()) <= value.get("max", len(text)))
    if kind == "levenshtein":
        return bool(
            importlib.import_module("rapidfuzz.distance").Levenshtein.distance(text, value) <= threshold
        )
    if kind.endswith(("-all", "-any")) and isinstance(value, str):
        value = comma_separated(value)
    fold = str.lower if kind.startswith("icontains") else str
    found = [fold(_text(part)) in fold(text) for part in (value if isinstance(value, list) else [value])]
    return any(found) if kind.endswith("-any") else all(found)


def _fits(value: Any, schema: Any) -> bool:
    return not schema or importlib.import_module("jsonschema_rs").is_valid(
        schema, value, validate_formats=True
    )


def _objects_in(text: str) -> Iterator[Any]:
    """Like promptfoo, this closes an object that is cut off, and takes YAML's looser forms."""
    yaml = importlib.import_module("yaml")
    start = text.find("{")
    while start >= 0:
        depth, end = 0, len(text)
        for brace in re.compile("[{}]").finditer(text, start):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                end = brace.end()
                break
        piece = text[start:end] + "}" * depth
        try:
            yield from _parsed(piece) or [yaml.safe_load(re.sub(r"(?<=\s)//", "#", piece))]
        except yaml.YAMLError:
            end = start + 1
        start = text.find("{", end)


def _run(language: str, code: str, default_name: str, output: Any, context: dict[str, Any]) -> Any:
    """Code that cannot be loaded raises as usual, which leaves the output unscored."""
    code = code.rstrip() if language == "javascript" else code
    if re.match(r"file://.*\.py(:|$)", code):
        function = _function(code, default_name)
    elif code.startswith("file://"):
        path, _, name = code[len("file://") :].partition(":")
        return _node({"url": (_HERE / path).resolve().as_uri(), "name": name}, output, context)
    elif language == "javascript":
        statements = re.fullmatch(r"((?:const|let|var)\s.*;)?(.*?)", code.strip().rstrip(";"))
        body = f"{statements[1] or ''} return {statements[2]}" if statements else code
        return _node({"body": body}, output, context)
    else:
        body = code.replace("\n", "\n    ") if "\n" in code else f"return {code}"
        names: dict[str, Any] = {}
        exec(f"import json\ndef main(output, context):\n    {body}", names)
        function = names["main"]
    try:
        returned = function(output, context)
        return asyncio.run(returned) if asyncio.iscoroutine(returned) else returned
    except ImportError:
        raise
    except Exception as error:
        raise Thrown(repr(error)) from None


def _function(reference: str, default_name: str) -> Any:
    path, _, name = reference[len("file://") :].partition(":")
    if (folder := str((_HERE / path).parent)) not in sys.path:
        sys.path.insert(0, folder)
    return getattr(importlib.import_module(Path(path).stem), name or default_name)


def _node(code: dict[str, str], output: Any, context: Any) -> Any:
    request = json.dumps([code, output, context]).encode()
    done = subprocess.run(["node", "-e", _NODE], input=request, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode(errors="replace")[-2000:])
    reply = json.loads(done.stdout.rpartition(b"\n")[2])
    if "thrown" in reply:
        raise Thrown(reply["thrown"])
    return reply["value"]


def _graded(result: Any, negated: bool, threshold: float | None, *, lenient: bool) -> Any:
    """promptfoo's score, held between 0 and 1. With a threshold, whether promptfoo passes it."""
    if lenient and isinstance(result, str):
        [result] = _parsed(result) or _parsed(result.lower()) or [None]
    if isinstance(result, bool):
        return result != negated
    grade = result if isinstance(result, dict) else {"score": result}
    score, reason = grade.get("score"), grade.get("reason")
    if not isinstance(score, (int, float)):
        raise Thrown(f"the code returned {result!r:.80}, which is not a score")
    if threshold is not None:
        score = (grade.get("pass", grade.get("pass_", True)) and score >= threshold) != negated
    return {"score": min(max(score, 0), 1), "reason": reason}
