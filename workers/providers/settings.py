"""Where the providers are, and what their models cost. Light enough to import at start-up."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from workers import redaction
from workers.providers.prices import Price

_URL = r"^https?://[^\s/@]+(/\S*)?$"
_Header = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
# Above nearly every model, yet $10 covers 64 calls at once.
FALLBACK_PRICE = Price.model_construct(input=5.0, output=30.0)
_FREE = Price.model_construct(input=0.0, output=0.0)


class ProviderSettings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, hide_input_in_errors=True, defer_build=True
    )

    protocol: Literal["openai", "anthropic", "responses"] = "openai"
    base_url: str | None = Field(None, pattern=_URL)
    api_key_env: str | None = None
    api_key: SecretStr | None = Field(None, exclude=True)  # read from `api_key_env` by `resolve_providers`
    token_command: list[str] | None = Field(None, min_length=1, repr=False, exclude=True)
    token_from: Literal["azure", "aws", "google"] | None = None
    auth_header: _Header | None = None
    headers: dict[_Header, SecretStr] = Field({}, exclude=True)  # `resolve_providers` adds `headers_env`
    headers_env: dict[_Header, str] = {}  # header -> the variable that holds its value
    anthropic_version: str = Field("2023-06-01", pattern=r"^[\w.-]+$")
    output_cap: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    max_output_tokens: int = Field(131_072, gt=0)  # the highest cap given to a request that has none
    uncapped_tokens: int = Field(0, ge=0)  # reserved for reasoning that the cap does not bound
    track_builds: bool = True

    max_concurrency: int = Field(64, gt=0)
    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)

    timeout: float = Field(300, gt=0)  # seconds for one whole attempt
    attempts: int = Field(16, gt=0)
    backoff: float = Field(0.25, ge=0)  # seconds before the first retry

    prices: dict[str, Price] = Field(default_factory=dict)
    fallback_price: Price = FALLBACK_PRICE

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if sum(map(bool, (self.api_key_env or self.api_key, self.token_command, self.token_from))) > 1:
            raise ValueError("give only one of api_key_env, token_command and token_from")
        return self

    @property
    def uses_token(self) -> bool:
        return bool(self.token_command or self.token_from)

    @property
    def claude_on_vertex(self) -> bool:
        """Vertex takes Messages with the model in the address, and the version in the body."""
        return (self.base_url or "").rstrip("/").endswith("/publishers/anthropic")

    def register_secrets(self) -> None:
        redaction.register(self.api_key.get_secret_value() if self.api_key else "")
        for name, value in self.headers.items():
            if name in self.headers_env:
                redaction.register(value.get_secret_value())
            else:  # cutting a plain word, such as a team's name, out of outputs would change their scores
                redaction.register_variable(name, value.get_secret_value())


def _usual(base_url: str | None, api_key_env: str | None, **more: Any) -> dict[str, Any]:
    return {"base_url": base_url, "api_key_env": api_key_env, **more}


_USUAL = {
    "openai": _usual("https://api.openai.com/v1", "OPENAI_API_KEY", output_cap="max_completion_tokens"),
    "anthropic": _usual("https://api.anthropic.com", "ANTHROPIC_API_KEY", protocol="anthropic"),
    "azure": _usual(None, "AZURE_OPENAI_API_KEY", output_cap="max_completion_tokens", auth_header="api-key"),
    "gemini": _usual("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "openrouter": _usual("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "deepseek": _usual("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "groq": _usual("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "mistral": _usual("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "together": _usual("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "xai": _usual("https://api.x.ai/v1", "XAI_API_KEY", uncapped_tokens=32_768),
    # Ollama answers one request at a time by default, and its queue would count against the time-out.
    "ollama": _usual("http://127.0.0.1:11434/v1", None, max_concurrency=4, fallback_price=_FREE),
}
# The variable that moves a usual provider, and the path that its value leaves out.
_ADDRESSES = {
    "openai": ("OPENAI_BASE_URL", ""),
    "anthropic": ("ANTHROPIC_BASE_URL", ""),
    "azure": ("AZURE_OPENAI_ENDPOINT", "/openai/v1"),
}
_CATALOGUE_NAMES = {"gemini": "google", "xai": "x-ai"}


def resolve_providers(
    configured: Mapping[str, ProviderSettings], environ: Mapping[str, str]
) -> dict[str, ProviderSettings]:
    """The usual providers overlaid with the configured ones, each with its key."""
    resolved = {}
    for name in {**_USUAL, **configured}:
        values = dict(_USUAL.get(name, {}))
        variable, path = _ADDRESSES.get(name, ("", ""))
        if address := environ.get(variable, "").strip():
            values["base_url"] = address.rstrip("/") + path
        if own := configured.get(name):
            if own.uses_token:
                values |= {"api_key_env": None, "auth_header": None}
            values |= {field: getattr(own, field) for field in own.model_fields_set}
            values["headers"] = own.headers | {
                header: SecretStr(value)
                for header, variable in own.headers_env.items()
                if (value := environ.get(variable, "").strip())
            }
        if key := environ.get(values.get("api_key_env") or "", "").strip():
            values.setdefault("api_key", SecretStr(key))
        # Not validated: a stray variable must not stop those who never use its provider.
        resolved[name] = ProviderSettings.model_construct(**values)
    return resolved


class NotSetUp(ValueError):
    """A known provider lacks its key or address here, which only a real call needs."""


def check_model(providers: Mapping[str, ProviderSettings], model: str) -> None:
    """Raise `ValueError`, saying what to do, unless "provider/model" can be called."""
    name, _, rest = model.partition("/")
    if not name or not rest:
        raise ValueError(f"model {model!r} must be written as provider/model, such as openai/gpt-5.4-mini")
    if name not in providers:
        raise ValueError(
            f"unknown provider {name!r} in model {model!r}: add it to the settings file (--config) under "
            f"[providers], or use one of {', '.join(sorted(providers))}"
        )
    provider = providers[name]
    if not (provider.base_url or "").startswith(("http://", "https://")):
        variable = f" or {_ADDRESSES[name][0]}" if name in _ADDRESSES else ""
        raise NotSetUp(f"provider {name!r} has no http(s) address: set its base_url{variable}")
    if provider.api_key_env and not provider.api_key:
        raise NotSetUp(f"provider {name!r} has no key: set {provider.api_key_env}")
    for header, variable in provider.headers_env.items():
        if header not in provider.headers:
            raise NotSetUp(f"provider {name!r} has no value for its header {header}: set {variable}")
    headers = {f"header {header}": value for header, value in provider.headers.items()}
    for what, value in {"key": provider.api_key, **headers}.items():
        if value and not value.get_secret_value().isprintable():
            raise ValueError(
                f"the {what} of provider {name!r} holds a line break or another control character"
            )


def price_of(providers: Mapping[str, ProviderSettings], model: str) -> Price | None:
    """The configured price of "provider/model", else today's list price, else None."""
    name, _, rest = model.partition("/")
    provider = providers[name]
    if rest in provider.prices:
        return provider.prices[rest]
    if not (provider.fallback_price.input or provider.fallback_price.output):
        return provider.fallback_price  # a provider that charges nothing
    vendor = _CATALOGUE_NAMES.get(name, name) if name in _USUAL else None
    if vendor is None and not (provider.base_url or "").startswith("https://"):
        return None  # self-hosted, so not worth loading the catalogue for
    return _list_price(vendor, provider.base_url, rest)


def makers_price(name: str) -> Price | None:
    """What the maker of a model of this name charges, which a proxy or reseller may not."""
    return _list_price(None, None, name.rpartition("/")[2])


def _list_price(vendor: str | None, base_url: str | None, name: str) -> Price | None:
    from workers.providers.catalogue import list_price  # takes 0.15 s

    return list_price(vendor, base_url, name, datetime.now(UTC).date())
