"""The route table over HTTP."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.metadata import version
from typing import Any, TypeVar

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from runner.api.handlers import Call
from runner.api.models import Health, Problem, Wait
from runner.api.openapi import openapi_document
from runner.api.probes import CONTENT_TYPE, metrics_text, readiness
from runner.api.routes import ROUTES, VIEWER, Route, Work, check_role
from runner.api.watcher import Watcher
from runner.errors import BadInput, FairdrawError, Forbidden, TooLarge, Unauthorized
from runner.ledger.batches import ACTIVE
from runner.ledger.tokens import authenticate
from runner.service import Service
from runner.views.jobs import Job
from runner.views.tokens import Principal

T = TypeVar("T")

log = logging.getLogger(__name__)

# Few, because they share one interpreter lock with the status reads.
_THREADS: dict[Work, int] = {"status": 2, "poll": 1, "ledger": 3, "remote": 3, "history": 1}
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "10"}, 503: {"Retry-After": "2"}}


def api_app(service: Service) -> web.Application:
    api = _Api(service)
    app = web.Application(middlewares=[_errors_as_json])
    for route in ROUTES:
        app.router.add_route(route.method, route.path, partial(api.answer, route))
    app.router.add_get("/healthz", api.health)
    app.router.add_get("/readyz", api.ready)
    app.router.add_get("/metrics", api.metrics)
    app.router.add_get("/openapi.json", api.openapi)
    app.cleanup_ctx.append(api.lifetime)
    app.on_shutdown.append(api.release_polls)
    return app


class _Api:
    def __init__(self, service: Service) -> None:
        self._service = service
        # One repository's git remote or CI history may hang, so each has threads of its own for those.
        self._threads = {
            (work, repo): ThreadPoolExecutor(count, work)
            for work, count in _THREADS.items()
            for repo in (None, *(service.settings.repos if work in ("remote", "history") else ()))
        }
        self._watcher = Watcher(service, self._threads["status", None])
        self._health = Health(version=version("fairdraw"))

    async def lifetime(self, _: web.Application) -> AsyncIterator[None]:
        async with self._watcher.watching():
            yield
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)

    async def release_polls(self, _: web.Application) -> None:
        self._watcher.close()

    async def answer(self, route: Route, request: web.Request) -> web.Response:
        if route.work == "status":
            return await self._status(route, request)
        caller = await self._run("status", self._caller, request)
        check_role(caller, route.roles)  # before the body is read
        given = await _body(request, route.max_body) if route.method == "POST" else _query(request)
        call = self._call(request, caller)
        parsed = route.parse(given)
        reply = await self._run(route.work, route.answer, call, parsed, repo=getattr(parsed, "repo", None))
        if route.method == "POST":
            job = {"job": reply.id} if isinstance(reply, Job) else {}
            log.info("POST %s", route.path, extra={"by": caller.name, "status": call.status, **job})
        return _json(reply, call.status)

    async def _status(self, route: Route, request: web.Request) -> web.Response:
        def read() -> tuple[BaseModel, BaseModel]:
            call = self._call(request, self._caller(request))
            query = route.parse(_query(request))
            return query, route.answer(call, query)

        # Long-polls come and go in crowds, which plain reads must not queue behind.
        work: Work = "poll" if "wait" in request.query else "status"
        query, job = await self._run(work, read)
        assert isinstance(query, Wait) and isinstance(job, Job)
        if query.wait and job.state in ACTIVE:
            await self._watcher.wait(job.id, query.wait)
            _, job = await self._run(work, read)  # the token too: it may have been revoked meanwhile
        return _json(job)

    async def health(self, _: web.Request) -> web.Response:
        return _json(self._health)

    async def ready(self, _: web.Request) -> web.Response:
        return _json(await self._run("ledger", readiness, self._service))

    async def metrics(self, request: web.Request) -> web.Response:
        caller = await self._run("status", self._caller, request)
        check_role(caller, VIEWER)
        if caller.repo is not None:
            raise Forbidden("metrics cover all repositories, so they need a token that is not scoped to one")
        body = await self._run("ledger", metrics_text, self._service)
        return web.Response(body=body, headers={**_HEADERS, "Content-Type": CONTENT_TYPE})

    async def openapi(self, _: web.Request) -> web.Response:
        return web.Response(body=await self._run("ledger", _openapi), content_type="application/json")

    def _caller(self, request: web.Request) -> Principal:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise Unauthorized("send a token, as `Authorization: Bearer TOKEN`")
        return authenticate(self._service.db, secret.strip())

    def _call(self, request: web.Request, caller: Principal) -> Call:
        return Call(lambda: self._service, caller, request.match_info.get("id", ""))

    async def _run(
        self, work: Work, function: Callable[..., T], *arguments: Any, repo: str | None = None
    ) -> T:
        threads = self._threads.get((work, repo)) or self._threads[work, None]
        return await asyncio.get_running_loop().run_in_executor(threads, function, *arguments)


@cache
def _openapi() -> bytes:
    return orjson.dumps(openapi_document())


def _query(request: web.Request) -> dict[str, str]:
    query = dict(request.query)
    if len(query) < len(request.query):
        raise BadInput("a query parameter is given more than once")
    return query


async def _body(request: web.Request, limit: int) -> bytes:
    too_large = TooLarge(f"the body is over this call's limit of {limit:,} bytes")
    if (request.content_length or 0) > limit:
        raise too_large
    try:
        return await request.clone(client_max_size=limit).read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except web.RequestPayloadError:
        raise BadInput("the body does not match its Content-Encoding or Transfer-Encoding") from None


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except FairdrawError as error:
        if error.status >= 500:
            log.warning("%s", error, extra={"path": request.path})
        return _problem(str(error), error.status, _ERROR_HEADERS.get(error.status, {}))
    except web.HTTPException as error:
        if error is not request.match_info.http_exception:
            raise
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
        return _problem(f"{error.reason}; /openapi.json lists the calls", error.status, allowed)
    except Exception:
        log.exception("unexpected error", extra={"path": request.path})
        return _problem("unexpected error; the service's log has the details", 500, {})


def _problem(message: str, status: int, headers: dict[str, str]) -> web.Response:
    response = _json(Problem(error=message.encode(errors="replace").decode()), status)
    response.headers.update(headers)
    return response


def _json(reply: BaseModel, status: int = 200) -> web.Response:
    body = reply.model_dump_json().encode()
    return web.Response(body=body, status=status, content_type="application/json", headers=_HEADERS)
