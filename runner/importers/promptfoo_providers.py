"""promptfoo's providers as targets."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from runner.importers.promptfoo_config import FILE, Config, NotCarried, listed, mapping, strings_in
from workers.providers.settings import resolve_providers

_RENAMED = {"azureopenai": "azure", "google": "gemini", "togetherai": "together"}
# Hosts that speak Chat Completions and are not built in: the address, and the key's variable.
_COMPATIBLE = {
    "aimlapi": ("https://api.aimlapi.com/v1", "AIML_API_KEY"),
    "cerebras": ("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "cometapi": ("https://api.cometapi.com/v1", "COMETAPI_KEY"),
    "fireworks": ("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    "github": ("https://models.github.ai/inference", "GITHUB_TOKEN"),
    "hyperbolic": ("https://api.hyperbolic.xyz/v1", "HYPERBOLIC_API_KEY"),
    "litellm": ("http://127.0.0.1:4000", "LITELLM_API_KEY"),
    "nscale": ("https://inference.api.nscale.com/v1", "NSCALE_SERVICE_TOKEN"),
    "perplexity": ("https://api.perplexity.ai", "PERPLEXITY_API_KEY"),
    "truefoundry": ("https://llm-gateway.truefoundry.com", "TRUEFOUNDRY_API_KEY"),
}
_API_KINDS = ("chat", "messages", "responses", "embedding", "embeddings")
_AGENTS = ("claude-agent-sdk", "claude-code", "codex", "codex-sdk", "codex-app-server", "codex-security")
_COLON_IN_NAMES = ("ollama", "openrouter", "together")
_PARAMS = """temperature top_p top_k max_tokens max_completion_tokens max_output_tokens stop seed
    frequency_penalty presence_penalty reasoning reasoning_effort reasoning_format include_reasoning
    verbosity response_format tool_choice parallel_tool_calls thinking service_tier store user""".split()  # noqa: SIM905
_SYNONYMS = {
    "maxOutputTokens": "max_tokens",
    "num_predict": "max_tokens",
    "topP": "top_p",
    "stopSequences": "stop",
    "stop_sequences": "stop",
    "instructions": "system",
    "systemInstruction": "system",
}
_ADDRESS = ("apiBaseUrl", "apiHost", "apiKeyEnvar")
_REASONS = re.compile(r"(^|/|ft:)(gpt-[5-9]|o[134])")
_ONLY_RESPONSES = re.compile(r"(gpt-[\d.]+|o\d)-pro|codex|deep-research")
_NO_SAMPLING = re.compile(r"claude-[a-z]+-(4-[7-9]|[5-9])\b")
_SECRET = re.compile(r"key$|token$|secret|password|authorization", re.IGNORECASE)


@dataclass(slots=True)
class ImportedProvider:
    id: str
    label: str = ""
    target: dict[str, Any] = field(default_factory=dict)  # a model target without its prompt
    code: tuple[str, dict[str, Any]] | None = None  # or else what the adapter runs, and its config
    protocol: str = ""
    shape: str = "text"  # how promptfoo presents its replies, in the adapter's words
    transform: str | None = None
    prompts: list[str] | None = None  # the labels of the only prompts that it takes


def read_provider(config: Config, given: Any, where: str) -> ImportedProvider:
    given = config.opened(given) if isinstance(given, str) and given.endswith((".yaml", ".json")) else given
    if isinstance(given, dict) and "id" not in given and len(given) == 1:
        [(name, options)] = given.items()
        given = {**mapping(options), "id": name}
    options = given if isinstance(given, dict) else {"id": given}
    provider = ImportedProvider(str(options.get("id")), str(options.get("label") or ""))
    provider.transform, provider.prompts = options.get("transform"), options.get("prompts")
    settings = mapping(config.opened(options.get("config")))
    if provider.id == "echo" or provider.id.startswith((FILE, "python:", "exec:")):
        _read_code(config, provider, settings, where)
    else:
        _read_model(config, provider, settings, f"{where}.config")
    config.leave_others(where, options, ("id", "label", "config", "transform", "prompts"))
    return provider


def _read_code(config: Config, provider: ImportedProvider, settings: dict[str, Any], where: str) -> None:
    name = provider.id
    if name.startswith((FILE, "python:")):
        _, name = config.code_file(name.removeprefix("python:"), (".py",))
        provider.shape = "code"
    if name != "echo":
        config.notes.add(
            where, "code gets only the variables in `pass_env`, and calls models through the gateway"
        )
    kept = {key: value for key, value in settings.items() if not _holds_secret(key, value)}
    config.leave_others(f"{where}.config", settings, kept)
    provider.code = name, config.followed(kept)


def _holds_secret(key: str, value: Any) -> bool:
    inner = value.items() if isinstance(value, dict) else ()
    is_template = any("{{" in text for text in strings_in(value))
    return is_template or bool(_SECRET.search(key)) or any(_holds_secret(*item) for item in inner)


def _read_model(config: Config, provider: ImportedProvider, given: dict[str, Any], where: str) -> None:
    vendor, kind, model = _parts_of(provider.id)
    if vendor == "openai" and not kind and _ONLY_RESPONSES.match(model):
        kind = "responses"
    protocol = "responses" if kind == "responses" else "anthropic" if vendor == "anthropic" else "openai"
    name = _provider_name(config, vendor, protocol, given)
    settings = given | mapping(given.get("generationConfig"))
    settings = {_SYNONYMS.get(key, key): value for key, value in settings.items()}
    others = (
        "generationConfig",
        "passthrough",
        "system",
        "tools",
        "output_format",
        "showThinking",
        "omitDefaults",
    )
    config.leave_others(where, settings, (*_PARAMS, *_ADDRESS, *others))
    params = {key: config.followed(settings[key]) for key in _PARAMS if key in settings}
    if "thinking" in params and settings.get("showThinking") is not False:
        config.notes.add(where, "assertions see the answer alone, where promptfoo adds the thinking to it")
    if not kind.startswith("embedding"):
        params = _as_sent(params, vendor, model, defaults=not settings.get("omitDefaults"))
    is_json = mapping(params.get("response_format")).get("type") == "json_schema"
    params = (_for_responses(params) if protocol == "responses" else params) | mapping(
        given.get("passthrough")
    )
    if any("{{" in text for text in strings_in(params)):
        config.not_carried.add(where, "a template in a parameter is sent as text, and not filled in")
    target = {
        "model": f"{name}/{model}",
        "system": "\n".join(strings_in(config.followed(settings.get("system")))),
        "params": params,
        "tools": _tools(config, settings.get("tools"), where),
        "schema": mapping(config.followed(settings.get("output_format"))).get("schema"),
    }
    provider.protocol = protocol
    provider.target = {key: value for key, value in target.items() if value}
    if is_json or target["schema"] or target["tools"]:
        provider.shape = f"{protocol}-json" if is_json or target["schema"] else protocol
    if target["tools"] and vendor == "gemini":
        config.not_carried.add(where, "assertions see tool calls in OpenAI's form, and not in Gemini's")


def _parts_of(provider_id: str) -> tuple[str, str, str]:
    """The vendor, the kind of API if one is named, and the model."""
    named, _, model = provider_id.partition(":")
    vendor = _RENAMED.get(named, named)
    kind, _, rest = model.partition(":")
    if vendor not in _COMPATIBLE and vendor not in resolve_providers({}, {}):
        raise NotCarried(f"the {vendor[:40]!r} provider has no equivalent; write the target by hand")
    if kind in _API_KINDS or (vendor, kind) == ("ollama", "completion"):
        model = rest
    elif kind in _AGENTS or (rest and kind != "ft" and vendor not in _COLON_IN_NAMES):  # ft: fine-tuned
        raise NotCarried(f"the '{named}:{kind[:40]}' provider has no equivalent; write the target by hand")
    else:
        kind = ""
    if not model or "{{" in model:
        raise NotCarried(f"the {vendor!r} provider names no model; write the target by hand")
    return vendor, kind, model


def _provider_name(config: Config, vendor: str, protocol: str, given: dict[str, Any]) -> str:
    """A built-in provider, or one for the settings file, since a suite cannot name an address."""
    usual = resolve_providers({}, {}).get(vendor)
    if usual and protocol == usual.protocol and given.keys().isdisjoint(_ADDRESS):
        return vendor
    url, key = (usual.base_url, usual.api_key_env) if usual else _COMPATIBLE[vendor]
    name = f"{vendor}-{'responses' if protocol == 'responses' else 'own'}" if usual else vendor
    if own := given.get("apiBaseUrl") or (given.get("apiHost") and f"https://{given['apiHost']}"):
        path = "/openai/v1" if vendor == "azure" else "" if given.get("apiBaseUrl") else "/v1"
        url = str(own).rstrip("/") + path
    if not re.fullmatch(r"https?://[\w.:-]+(/[\w./-]*)?", url or ""):  # A login or a query may be secret.
        raise NotCarried(f"the address of the {vendor!r} provider is not a plain URL; add it to the settings")
    if urlsplit(url).hostname in ("localhost", "127.0.0.1", "0.0.0.0") and usual:
        name, key = "local", None
    table = {"protocol": protocol, "base_url": url, "api_key_env": given.get("apiKeyEnvar") or key}
    if usual and name != "local":
        table |= {"auth_header": usual.auth_header, "output_cap": usual.output_cap}
    wanted = {option: str(value) for option, value in table.items() if value}
    names = (name if number == 1 else f"{name}-{number}" for number in range(1, len(config.providers) + 2))
    return next(each for each in names if config.providers.setdefault(each, wanted) == wanted)


def _as_sent(params: dict[str, Any], vendor: str, model: str, *, defaults: bool) -> dict[str, Any]:
    """promptfoo adds a temperature and an output cap, and drops those that a model would refuse."""
    if vendor in ("gemini", "ollama"):
        return params
    has_cap = any(key.startswith("max_") for key in params)
    added = {"temperature": 0} | ({} if has_cap else {"max_tokens": 2048 if "thinking" in params else 1024})
    dropped: tuple[str, ...] = ()
    if vendor == "anthropic" and _NO_SAMPLING.search(model):
        dropped = ("temperature", "top_p", "top_k")
    elif vendor == "anthropic" and params.keys() & {"thinking", "top_p"}:
        dropped = ("temperature",)
    elif _REASONS.search(model):
        dropped = ("temperature", "max_tokens")
    return {
        key: value for key, value in (added | params if defaults else params).items() if key not in dropped
    }


def _for_responses(params: dict[str, Any]) -> dict[str, Any]:
    if effort := params.pop("reasoning_effort", None):
        params["reasoning"] = {"effort": effort} | mapping(params.get("reasoning"))
    text = {"verbosity": params.pop("verbosity")} if "verbosity" in params else {}
    if shape := mapping(params.pop("response_format", None)):
        text["format"] = {"type": shape.get("type")}
        if schema := (inner := shape | mapping(shape.get("json_schema"))).get("schema"):
            text["format"] |= {"name": inner.get("name", "response_schema"), "schema": schema, "strict": True}
    return params | {"text": text} if text else params


def _tools(config: Config, given: Any, where: str) -> list[dict[str, Any]]:
    tools: list[dict[str, Any]] = []
    for tool in (each for item in listed(config.followed(given)) for each in listed(item)):
        plain = {
            "parameters" if key == "input_schema" else key: value for key, value in mapping(tool).items()
        }
        plain = mapping(plain.get("function", plain))
        if "name" in plain and plain.get("type", "function") in ("function", "custom"):
            tools.append(
                {key: plain[key] for key in ("name", "description", "parameters", "strict") if key in plain}
            )
        else:
            config.not_carried.add(where, "a tool that is not a plain function has no equivalent")
    return tools
