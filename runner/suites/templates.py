"""Filling a case's fields into the strings of a target or a scorer, with a bounded amount of work.

Jinja guards attributes, but not time or memory. Here the value of every expression is charged to the
scope by its size, and a call that could multiply its input is charged before it runs.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, MappingView, Sized
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, wraps
from itertools import islice
from types import GeneratorType
from typing import Any, cast

import orjson
from jinja2 import StrictUndefined, Template, TemplateSyntaxError, Undefined, nodes, pass_context
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment, safe_range
from jinja2.utils import missing
from jinja2.visitor import NodeTransformer

from runner.suites.documents import as_typed, parse_yaml, read_json
from scorers.options import as_text
from workers.targets.base import Render

# Work is counted in characters handled. A case with long fields is allowed more of it.
BASE_ALLOWANCE = 2_000_000
ALLOWANCE_PER_FIELD_BYTE = 32
_MARKUP = re.compile(r"\{[{%#]")
MAX_TOKENS = 10_000
MAX_WIDTH = 999
MAX_DEPTH = 100
_STEP = 20  # What handling any one value costs, in characters.

_FILTERS = """abs capitalize count dictsort e escape first float int items join last length list
    lower map max min reject rejectattr replace reverse select selectattr sort title trim truncate unique
    upper urlencode wordcount""".split()  # noqa: SIM905
_FILTERS_WITH_WIDTH = ("batch", "center", "indent", "round", "sum")
_TEXT_METHODS = """capitalize endswith join lower lstrip partition removeprefix removesuffix replace rsplit
    rstrip split splitlines startswith strip title upper""".split()  # noqa: SIM905
_ATTRIBUTES: dict[type, Iterable[str]] = {
    str: _TEXT_METHODS,
    dict: ("get", "items", "keys", "values"),
    LoopContext: ("first", "index", "index0", "last", "length", "nextitem", "previtem", "revindex"),
}
_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign, nodes.AssignBlock, nodes.With)
_PLAIN = (nodes.Name, nodes.TemplateData)
_PICKS = (nodes.Getattr, nodes.Getitem, nodes.Call)
_DATA = (str, int, float, list, tuple, dict, type(None), Undefined)
_REVERSED: tuple[type, ...] = (reversed, type(reversed([])), type(reversed({})))
_WIDE_FORMAT = re.compile(r"\*|\d{4}")

_scope: ContextVar["Scope"] = ContextVar("scope")


class TemplateProblem(ValueError):
    """A template is malformed, names a field that the case lacks, or does too much work."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.source = ""  # The template.
        self.line = line  # Within it, for a fault of syntax.

    def faulty_line(self) -> str:
        """The line with bad syntax, or the first that uses the name which the message quotes."""
        lines = [line.strip() for line in self.source.split("\n")]
        if self.line:
            return lines[min(self.line, len(lines)) - 1]
        name = re.search(r"'(.*?)'", str(self))
        return next((line for line in lines if name and name[1] in line.partition("{")[2]), "")


class Scope:
    """What one rendering can see, and how much work it may do."""

    __slots__ = ("_allowance", "_extra", "_spent", "fields")

    def __init__(self, fields: Mapping[str, Any], extra: Mapping[str, Any] | None) -> None:
        self.fields = fields
        self._extra = extra
        self._spent = 0
        self._allowance = BASE_ALLOWANCE

    def lookup(self, name: str) -> Any:
        if self._extra and name in self._extra:
            return self._extra[name]
        if name in self.fields:
            return self.fields[name]
        names = self.names()
        if name not in names:
            raise TemplateProblem(missing_field(name, self.fields))
        return names[name]

    def names(self) -> dict[str, Any]:
        fields = {**self.fields, **(self._extra or {})}
        aliases = {alias: fields[name] for alias, name in _aliases(tuple(self.fields))}
        return {**aliases, "case": dict(self.fields), **fields}

    def spend(self, work: int) -> None:
        self._spent += work
        if self._spent > self._allowance == BASE_ALLOWANCE:
            self._allowance += ALLOWANCE_PER_FIELD_BYTE * len(orjson.dumps(dict(self.fields)))
        if self._spent > self._allowance:
            raise TemplateProblem("the template does too much work or makes too much text")

    def text_of(self, part: nodes.Expr) -> str:
        if isinstance(part, nodes.TemplateData):
            return part.data
        if (value := self.lookup(name := cast(nodes.Name, part).name)) is None:
            raise _null_problem([name])
        self.spend(len(text := as_text(value)))
        return text


def _null_problem(names: Iterable[str]) -> TemplateProblem:
    named = " or ".join(repr(name[:60]) for name in islice(names, 5)) or "a value"
    return TemplateProblem(
        f"the template uses {named} as text, but it is null. Give it a value, or write `| default('')`"
    )


def _not_null(value: Any) -> Any:
    if value is None:
        raise _null_problem(name for name, field in _scope.get().fields.items() if field is None)
    return value


def missing_field(name: object, present: Iterable[str]) -> str:
    fields, typed = tuple(present), str(name)[:60]
    listed = ", ".join(repr(key[:60]) for key in fields[:30]) + (", ..." if len(fields) > 30 else "")
    alias = _alias(typed)
    hint = f"; write {alias}" if alias != typed and alias in dict(_aliases(fields)) else ""
    return f"the template names the field {typed!r}, which is missing (there are: {listed or 'none'}){hint}"


def _alias(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower()).strip("_")


@lru_cache(maxsize=256)
def _aliases(names: tuple[str, ...]) -> list[tuple[str, str]]:
    """`Best Answer` is also `best_answer`, unless two columns would share that name."""
    owners: dict[str, list[str]] = {}
    for name in names:
        owners.setdefault(_alias(name), []).append(name)
    return [(alias, found[0]) for alias, found in owners.items() if len(found) == 1]


def renderer(fields: Mapping[str, Any]) -> Render:
    """A function that renders every string inside a JSON value. `extra` adds names for one call."""

    def render(value: Any, extra: Mapping[str, Any] | None = None, /) -> Any:
        return _render(value, Scope(fields, extra))

    return render


def _render(value: Any, scope: Scope) -> Any:
    if isinstance(value, str):
        try:
            return _compiled(value)(scope) if "{" in value else value
        except TemplateProblem as problem:
            problem.source = value
            raise
    if isinstance(value, dict):
        return {key: _render(item, scope) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_render(item, scope) for item in value]
    return value


@lru_cache(maxsize=1024)
def _compiled(source: str) -> Callable[[Scope], Any]:
    try:
        return _function_of(_parse(source)) if _MARKUP.search(source) else lambda _: source
    except TemplateSyntaxError as error:
        hint = "put literal braces between {% raw %} and {% endraw %}"
        raise TemplateProblem(f"{error.message} ({hint})", error.lineno) from None
    except (RecursionError, SyntaxError, MemoryError):
        raise TemplateProblem("the template is nested too deeply") from None
    except TemplateProblem:
        raise
    except ValueError as error:  # Python refuses a number of thousands of digits.
        raise TemplateProblem(str(error)) from None


def _parse(source: str) -> nodes.Template:
    if next(islice(_JINJA.lex(source), MAX_TOKENS, None), None):
        raise TemplateProblem(f"the template has more than {MAX_TOKENS:,} tokens of Jinja")
    # Jinja rewrites line ends. Text is sent as typed, so a rare space character stands in for "\r".
    stand_in = min("\x1c\x1d\x1e\x1f", key=source.count)
    tree = _JINJA.parse(source.replace("\r", stand_in))
    for text in tree.find_all(nodes.TemplateData) if "\r" in source else ():
        text.data = text.data.replace(stand_in, "\r")
    return tree


def _function_of(tree: nodes.Template) -> Callable[[Scope], Any]:
    match tree.body:
        case [nodes.Output(nodes=[nodes.Name(name=name)])]:
            return lambda scope: scope.lookup(name)
        case [nodes.Output(nodes=parts)] if all(isinstance(part, _PLAIN) for part in parts):
            # Most templates only name fields, and joining the parts is ten times as fast as running them.
            return lambda scope: "".join([scope.text_of(part) for part in parts])
        case [nodes.Output(nodes=[only])]:
            return _value_of(only, [])
        case [nodes.FilterBlock(body=body, filter=nodes.Filter(node=None) as applied)]:
            applied.node = nodes.Name("_block", "load")
            return _value_of(applied, [nodes.AssignBlock(nodes.Name("_block", "store"), None, body)])
    return _running(tree, Template.render)


def _value_of(expression: nodes.Expr, before: list[nodes.Node]) -> Callable[[Scope], Any]:
    """A template that is one expression gives its value, which need not be text."""
    tree = nodes.Template(
        [*before, nodes.Assign(nodes.Name("result", "store"), _through("final", expression))]
    )
    return _running(tree, lambda template, names: vars(template.make_module(names))["result"])


def _running(tree: nodes.Template, run: Callable[[Template, dict[str, Any]], Any]) -> Callable[[Scope], Any]:
    template = _JINJA.from_string(_Metering().visit(tree).set_lineno(1).set_environment(_JINJA))

    def render(scope: Scope) -> Any:
        token = _scope.set(scope)
        try:
            return run(template, scope.names())
        except Exception as error:  # Filters and operators raise whatever Python does.
            raise TemplateProblem(str(error)[:2000]) from None
        finally:
            _scope.reset(token)

    return render


def _through(name: str, node: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Metering(NodeTransformer):
    """Passes every expression's value through `_charge`, and refuses what could recurse or load files."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        unknown = isinstance(node, nodes.Stmt) and not isinstance(node, _STATEMENTS)
        filtered_block = isinstance(node, nodes.AssignBlock) and node.filter
        if unknown or filtered_block or getattr(node, "recursive", False):
            raise TemplateProblem(
                "only if, for, set, with and raw are available, without macros, includes or recursion",
                node.lineno,
            )
        node = super().generic_visit(node)
        if isinstance(node, nodes.Concat):
            node.nodes = [_through("string", part) for part in node.nodes]
        if isinstance(node, _PICKS) and isinstance(node.node, nodes.Filter):
            node.node.name = "step"  # Picking one part does not handle the whole.
        is_value = isinstance(node, nodes.Expr) and getattr(node, "ctx", "load") == "load"
        if isinstance(node, nodes.Expr) and is_value and not isinstance(node, nodes.Slice | nodes.NSRef):
            return _through("charge", node)
        return node


@pass_context  # A filter that wants the context is never run at compile time.
def _step(_: Context, value: Any) -> Any:
    _scope.get().spend(_STEP + (len(value) // 64 if isinstance(value, str | list) else 0))
    return value


@pass_context
def _charge(_: Context, value: Any) -> Any:
    if isinstance(value, GeneratorType | MappingView | range) or type(value) in _REVERSED:
        value = list(value)
    elif not isinstance(value, _DATA):
        raise TemplateProblem("the template uses something that is not text, a number, a list or a mapping")
    _size(value)
    return value


def _size(value: Any, depth: int = 0) -> int:
    """Characters in a value. It is charged on the way, since shared parts can make it astronomical."""
    if depth > MAX_DEPTH or (isinstance(value, int) and not -(2**63) <= value < 2**64):
        raise TemplateProblem("the template makes a value that is too large or too deeply nested")
    size = len(value) if isinstance(value, str) else 1
    _scope.get().spend(_STEP + size)
    if isinstance(value, list | tuple | dict):
        parts = value.items() if isinstance(value, dict) else value
        size += sum(_size(part, depth + 1) for part in parts)
    return size


def _charge_call(subject: Any, arguments: Iterable[Any]) -> None:
    """No allowed call does more than apply all of its arguments to each part of its subject."""
    parts = len(subject) if isinstance(subject, str | list | tuple | dict) else 1
    _scope.get().spend(parts * sum(map(_size, arguments)) // 8)


def _metered(function: Callable[..., Any], *, has_width: bool = False) -> Callable[..., Any]:
    first = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        subject, *arguments = _not_null(args[first]), *args[first + 1 :], *kwargs.values()
        if has_width:
            arguments = [each if isinstance(each, str) else _padding(each) for each in arguments]
        _charge_call(subject, arguments)
        return function(*args, **kwargs)

    return call


def _padding(width: Any) -> str:
    if not isinstance(width, int) or abs(width) > MAX_WIDTH:
        raise TemplateProblem(f"a width or precision must be a whole number up to {MAX_WIDTH}")
    return " " * abs(width)


def _final(value: Any) -> Any:
    """Plain JSON data, with nothing undefined left inside."""
    if isinstance(value, str | Undefined):
        return str(value).encode().decode()  # An escape in a template can make a lone surrogate.
    if isinstance(value, list | tuple):
        return [_final(item) for item in value]
    if isinstance(value, dict):
        return {as_text(_final(key)): _final(item) for key, item in value.items()}
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise TemplateProblem("the template yields a number that is not finite and real")


def _string(value: Any) -> str:
    return as_text(_final(_not_null(value)))


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    """Jinja's own filter takes null for a value."""
    is_absent = value is None or isinstance(value, Undefined) or (boolean and not value)
    return default_value if is_absent else value


def _to_json(value: Any, indent: int | None = None) -> str:
    # Jinja's own filter escapes quotes and angle brackets for HTML, which a prompt does not want.
    width = None if indent is None else min(int(indent), 8)
    return json.dumps(_final(value), indent=width, ensure_ascii=False)


def _from_json(text: Any) -> Any:
    return read_json(_string(text).encode(), "fromjson")


def _format(pattern: str, *values: Any) -> str:
    if _WIDE_FORMAT.search(pattern):
        raise TemplateProblem(f"a width or precision must be a whole number up to {MAX_WIDTH}")
    _scope.get().spend(pattern.count("%") * (MAX_WIDTH + _size(values)))
    return pattern % tuple(map(_not_null, values))


class _Missing(StrictUndefined):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        if self._undefined_hint is None and self._undefined_obj is missing:
            return missing_field(self._undefined_name, _scope.get().fields)
        if isinstance(self._undefined_obj, Mapping):
            return missing_field(self._undefined_name, map(str, self._undefined_obj))
        return super()._undefined_message


class _LimitedJinja(SandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self) -> None:
        super().__init__(undefined=_Missing, keep_trailing_newline=True, optimized=False, finalize=_string)
        self.globals = {"range": safe_range}
        # Jinja's own versions apply `%` to whatever they get, and on text that is unbounded formatting.
        self.tests |= {
            "odd": lambda number: int(number) % 2 == 1,
            "even": lambda number: int(number) % 2 == 0,
            "divisibleby": lambda number, divisor: int(number) % divisor == 0,
        }
        self.filters = {
            **{name: _metered(self.filters[name]) for name in _FILTERS},
            **{name: _metered(self.filters[name], has_width=True) for name in _FILTERS_WITH_WIDTH},
            "d": _default,
            "default": _default,
            "format": _format,
            "tojson": _to_json,
            "dump": _to_json,
            "fromjson": _from_json,
            "load": _from_json,
            "fromyaml": lambda text: as_typed(parse_yaml(_string(text), "fromyaml")),
            "string": _string,
            "final": _final,
            "charge": _charge,
            "step": _step,
        }

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        if isinstance(obj, Undefined) or attribute in _ATTRIBUTES.get(type(obj), ()):
            return super().getattr(obj, attribute)
        return self.undefined(obj=obj, name=attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, _DATA):
            with suppress(TypeError, LookupError):
                return cast(Any, obj)[argument]
        return self.undefined(obj=obj, name=argument)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(function, Undefined):
            _charge_call(getattr(function, "__self__", None), args)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            return _format(left, *(right if isinstance(right, tuple) else [_final(right)]))
        if operator == "**" and isinstance(right, int) and right > 64:
            raise TemplateProblem("the template makes a number that is too large")
        for repeated, times in ((left, right), (right, left)):
            if operator == "*" and isinstance(repeated, Sized) and isinstance(times, int):
                _scope.get().spend(len(repeated) * max(times, 0))
        return super().call_binop(context, operator, left, right)


_JINJA = _LimitedJinja()
