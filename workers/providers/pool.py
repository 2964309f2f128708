"""One process's connections to the providers, and its share of their limits."""

import urllib.request
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Self
from urllib.parse import quote

import aiohttp
from yarl import URL

from workers.errors import CaseFailed
from workers.limits.limiter import Limiter, WorkerSlots
from workers.limits.share import ProviderLimits
from workers.limits.store import LocalStore, Store
from workers.providers.faults import Interference, refuses_key
from workers.providers.protocols import ANTHROPIC, PATHS, Endpoint, ModelRequest
from workers.providers.settings import ProviderSettings
from workers.providers.tokens import AccessToken
from workers.redaction import redact

MAX_REPLY_BYTES = 64 * 2**20
_CONNECT_SECONDS = 10
# All else is dropped, so that an app cannot pick the account or project that pays.
_APP_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
# A replayed reply is no new draw. These turn off the caches of LiteLLM, Portkey, Cloudflare and OpenRouter.
_NO_CACHE = {
    "cache-control": "no-cache",
    "x-portkey-cache-force-refresh": "true",
    "cf-aig-skip-cache": "true",
    "x-openrouter-cache": "false",
}
_KEEP_ALIVE_SECONDS = 4  # under the 5 s of many servers: a request on a connection they closed is lost


class Providers:
    session: aiohttp.ClientSession

    def __init__(
        self, settings: Mapping[str, ProviderSettings], *, redis_url: str | None, concurrency: int | None
    ) -> None:
        """`concurrency` caps this process's calls in flight, over all providers."""
        self.settings = settings
        self._concurrency = concurrency
        self._slots = WorkerSlots(concurrency)
        self._store = _open_store(redis_url)
        self._connections: dict[str, Connection] = {}

    async def __aenter__(self) -> Self:
        self.session = aiohttp.ClientSession(
            # The limiters do the queueing; a wait in the connector would count against the time-out.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()
        for connection in self._connections.values():
            await connection.limiter.close()
            if connection.token:
                await connection.token.close()
        await self._store.close()

    def concurrency_for(self, models: Iterable[str]) -> int:
        """How many calls to these models could be in flight in this process. At least 1."""
        names = {model.partition("/")[0] for model in models} & self.settings.keys()
        total = sum(self.settings[name].max_concurrency for name in names)
        return max(1, min(total, self._concurrency or total))

    def connection(self, name: str) -> "Connection":
        if name not in self._connections:
            provider = self.settings[name]
            limits = ProviderLimits(
                provider.max_concurrency,
                provider.requests_per_minute,
                provider.tokens_per_minute,
                4 * provider.backoff,
            )
            limiter = Limiter(name, limits, self._store, self._slots)
            self._connections[name] = Connection(self.session, name, provider, limiter)
        return self._connections[name]


class Connection:
    """The HTTP exchanges with one provider."""

    def __init__(
        self, session: aiohttp.ClientSession, name: str, provider: ProviderSettings, limiter: Limiter
    ) -> None:
        provider.register_secrets()
        self.limiter = limiter
        self.token = AccessToken(name, provider) if provider.uses_token else None
        self._provider = provider
        self._session = session
        self._name = name
        self._timeout = aiohttp.ClientTimeout(total=provider.timeout, sock_connect=_CONNECT_SECONDS)
        base = URL(provider.base_url or "")
        self._proxy = _proxy(base)
        self._targets = {
            endpoint: (_address(base, endpoint), _headers(provider, endpoint)) for endpoint in PATHS
        }

    async def post(self, request: ModelRequest, payload: bytes) -> tuple[int, Mapping[str, str], bytes]:
        """The status, headers and body, or `Interference` if no whole reply arrives in time."""
        url, headers = self._targets[request.endpoint]
        if request.endpoint in ANTHROPIC and self._provider.claude_on_vertex:
            url = _vertex_address(self._provider, request)
        if token := self.token and self.token.value:
            headers = headers | _key_header(self._provider.auth_header or "authorization", token)
        if request.headers:
            headers = headers | {
                k.lower(): v for k, v in request.headers.items() if k.lower() in _APP_HEADERS
            }
        try:
            # A redirect would carry the key and the prompt to another host.
            async with self._session.post(
                url,
                data=payload,
                headers=headers,
                timeout=self._timeout,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                raw = await self._read(response.content)
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,
        ) as error:
            raise Interference(
                f"cannot reach provider {self._name}: {self._explain(error)}", free=True
            ) from None
        except TimeoutError:
            raise Interference(
                f"provider {self._name} did not finish within {self._timeout.total:g} s"
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Interference(f"provider {self._name} broke off: {self._explain(error)}") from None
        if self.token and token:
            # A refusal of the renewed token too is the account's, and stops the job.
            again, request.token_refused = request.token_refused, refuses_key(response.status, raw)
            if request.token_refused:
                self.token.refused(token)
                if not again:
                    raise Interference(f"provider {self._name} refused its token", free=True)
        return response.status, response.headers, raw

    async def _read(self, content: aiohttp.StreamReader) -> bytes:
        chunks, size = [], 0
        while not content.at_eof():
            chunks.append(await content.readany())
            size += len(chunks[-1])
            if size > MAX_REPLY_BYTES:
                raise CaseFailed(f"the reply of provider {self._name} is over {MAX_REPLY_BYTES >> 20} MiB")
        return redact(b"".join(chunks))  # an app behind the gateway must not see an echoed key either

    def _explain(self, error: Exception) -> str:
        # Never the repr, which holds the request's headers, nor an address, which may hold a secret.
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return f"no connection within {_CONNECT_SECONDS:g} s"
        text = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        return text or type(error).__name__


def _address(base: URL, endpoint: Endpoint) -> URL:
    path = base.path.rstrip("/")
    if endpoint in ANTHROPIC and not path.endswith("/v1"):
        path += "/v1"  # Anthropic's base address leaves the version out, and OpenAI's holds it
    return base.with_path(f"{path}/{PATHS[endpoint]}", keep_query=True)


def _vertex_address(provider: ProviderSettings, request: ModelRequest) -> URL:
    model = quote(request.body["model"], safe="@") if request.endpoint == "messages" else "count-tokens"
    method = "streamRawPredict" if request.body.get("stream") else "rawPredict"
    return URL(provider.base_url or "").joinpath("models", f"{model}:{method}", encoded=True)


def _headers(provider: ProviderSettings, endpoint: Endpoint) -> dict[str, str]:
    headers = {"content-type": "application/json", **_NO_CACHE}
    if endpoint in ANTHROPIC:
        headers["anthropic-version"] = provider.anthropic_version
    headers |= {name.lower(): value.get_secret_value() for name, value in provider.headers.items()}
    if provider.api_key:
        usual = "x-api-key" if endpoint in ANTHROPIC else "authorization"
        headers |= _key_header(provider.auth_header or usual, provider.api_key.get_secret_value())
    return headers


def _key_header(name: str, key: str) -> dict[str, str]:
    return {name.lower(): f"Bearer {key}" if name.lower() == "authorization" else key}


def _proxy(base: URL) -> URL | None:
    # aiohttp's own `trust_env` would look this up for every call, and read .netrc too.
    address = urllib.request.getproxies().get("https")
    if not address or base.scheme != "https" or urllib.request.proxy_bypass(base.host or ""):
        return None
    # Checked here, because aiohttp's complaint would quote the address with its password.
    with suppress(ValueError):
        if (proxy := URL(address)).scheme in ("http", "https") and proxy.host:
            return proxy
    raise ValueError(
        "HTTPS_PROXY must look like http://USER:PASSWORD@HOST:PORT, with symbols percent-encoded"
    )


def _open_store(redis_url: str | None) -> Store:
    if redis_url is None:
        return LocalStore()
    from workers.limits.redis_store import RedisStore  # a local run is spared loading redis

    return RedisStore(redis_url)
