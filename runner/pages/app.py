"""The pages over HTTP: routes, sign-in, and the headers that guard them."""

import asyncio
import logging
import re
import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from runner.api.handlers import Call
from runner.errors import BadInput, FairdrawError, Forbidden, TooLarge, Unauthorized
from runner.ledger import tokens
from runner.pages import content, forms
from runner.pages.address import PageAddress, url
from runner.pages.render import File, Page, headers, render
from runner.service import Service
from runner.views.tokens import Principal

Authenticate = Callable[[str], Principal]  # blocks; raises Unauthorized

log = logging.getLogger(__name__)

_FORM_BYTES = 32 * 1024
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def add_pages(app: web.Application, service: Service) -> None:
    _Pages(service, partial(tokens.authenticate, service.db), local=False).add_to(app)


def local_pages(service: Service) -> tuple[web.Application, str]:
    """The pages for `fairdraw view`, and the path that signs one browser in, once.

    Loopback alone would not do: other users of the host can reach it, and so can a site whose name is
    rebound to it. Neither gets the cookie.
    """
    token, code = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    unused = {code}

    def authenticate(given: str) -> Principal:
        if given != token:
            raise Unauthorized("this session belongs to an earlier `fairdraw view`")
        return Principal("local", "viewer")

    async def enter(request: web.Request) -> web.StreamResponse:
        if request.query.get("code") not in unused:
            return _redirect("/")
        unused.clear()
        return await pages.admit(request, token, "/")

    app, pages = web.Application(), _Pages(service, authenticate, local=True)
    pages.add_to(app)
    app.router.add_get("/enter", partial(_guarded, enter), allow_head=False)
    return app, f"/enter?code={code}"


class _Pages:
    def __init__(self, service: Service, authenticate: Authenticate, local: bool) -> None:
        self._service = service
        self._authenticate = authenticate
        self._local = local
        self._threads = ThreadPoolExecutor(3, "pages")  # not the default pool, on which workers write
        self._form_threads = ThreadPoolExecutor(3, "forms")  # a git remote that hangs holds up no page

    def add_to(self, app: web.Application) -> None:
        app.middlewares.append(_unknown_addresses)
        for path, build in content.PAGES.items():
            app.router.add_get(path, partial(_guarded, partial(self._show, build)))
        for path, decide in forms.FORMS.items():
            app.router.add_post(path, partial(_guarded, partial(self._submit, decide)))
        app.router.add_get("/sign-in", partial(_guarded, self._ask))
        app.router.add_post("/sign-in", partial(_guarded, self._sign_in))
        app.router.add_post("/sign-out", partial(_guarded, self._sign_out))

    async def _show(self, build: content.Build, request: web.Request) -> web.Response:
        def answer() -> web.Response:
            call, here = (
                self._call(request),
                PageAddress(request.path, dict(request.query), self._url(request)),
            )
            try:
                page = build(call, here)
            except FairdrawError as error:
                page = Page.of_error(str(error), error.status)
            if isinstance(page, str):
                return _redirect(page)
            if isinstance(page, File):
                return web.Response(body=page.content, headers=page.headers())
            return _response(render(page, None if self._local else call.caller, here), page.status)

        try:
            return await asyncio.wrap_future(self._threads.submit(answer))
        except Unauthorized:
            return _redirect(url("/sign-in", next=request.raw_path))

    async def _submit(self, decide: forms.Decide, request: web.Request) -> web.Response:
        form = await self._read_form(request)

        def answer() -> web.Response:
            call = self._call(request)
            destination = decide(call, form)
            log.info("POST %s", request.path, extra={"by": call.caller.name})
            return _redirect(destination)

        try:
            return await asyncio.wrap_future(self._form_threads.submit(answer))
        except Unauthorized:
            return _redirect(url("/sign-in", next=request.path.rpartition("/")[0]))

    def _url(self, request: web.Request) -> str | None:
        if self._local:
            return None
        return (self._service.settings.public_url or f"http://{request.host}").rstrip("/")

    def _call(self, request: web.Request) -> Call:
        key = request.cookies.get(_cookie(request), "")
        caller = self._authenticate(tokens.session_token(self._service.db, key))
        return Call(lambda: self._service, caller, request.match_info.get("id", ""))

    async def _read_form(self, request: web.Request) -> Mapping[str, str]:
        self._check_origin(request)
        try:
            form = await request.clone(client_max_size=_FORM_BYTES).post()
        except web.HTTPRequestEntityTooLarge:
            raise TooLarge("the form's text is too long") from None
        except (ValueError, LookupError):
            raise BadInput("the form cannot be read") from None
        return {name: value for name, value in form.items() if isinstance(value, str)}

    async def _ask(self, request: web.Request) -> web.Response:
        return self._form(request.query.get("next", "/"), refused=False)

    def _form(self, destination: str, refused: bool) -> web.Response:
        values = {"destination": destination, "refused": refused, "local": self._local}
        return _response(render(Page("sign_in.html", values)), 401 if refused else 200)

    async def _sign_in(self, request: web.Request) -> web.Response:
        form = await self._read_form(request)
        token, destination = form.get("token", "").strip(), form.get("next", "/")
        try:
            await asyncio.to_thread(self._authenticate, token)
        except Unauthorized:
            return self._form(destination, refused=True)
        return await self.admit(request, token, destination)

    async def admit(self, request: web.Request, token: str, destination: str) -> web.Response:
        key = await asyncio.to_thread(tokens.start_session, self._service.db, token)
        response = _redirect(destination)
        response.set_cookie(
            _cookie(request),
            key,
            max_age=tokens.SESSION_SECONDS,
            httponly=True,
            samesite="Lax",  # a link in a pull request must open signed in
            secure=request.headers.get("Origin", "").startswith("https://"),  # also true behind a TLS proxy
        )
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        self._check_origin(request)
        if key := request.cookies.get(_cookie(request)):
            await asyncio.to_thread(tokens.end_session, self._service.db, key)
        response = _redirect("/sign-in")
        response.del_cookie(_cookie(request))
        return response

    def _check_origin(self, request: web.Request) -> None:
        """Against CSRF. Browsers send Sec-Fetch-Site only to HTTPS and loopback, and Origin to all."""
        if site := request.headers.get("Sec-Fetch-Site"):
            own = site == "same-origin"
        else:
            public = (self._service.settings.public_url or "").rstrip("/")
            origins = (f"http://{request.host}", f"https://{request.host}", public or None)
            own = request.headers.get("Origin", "") in origins
        if not own:
            raise Forbidden("this form was not sent from one of fairdraw's own pages")


async def _guarded(handler: Handler, request: web.Request) -> web.StreamResponse:
    try:
        return await handler(request)
    except FairdrawError as error:
        return _error(str(error), error.status)
    except Exception:
        log.exception("unexpected error", extra={"path": request.path})
        return _error("this page could not be made; the service's log has the details", 500)


@web.middleware
async def _unknown_addresses(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A browser gets a page. Other clients get the API's error."""
    if request.match_info.http_exception and "text/html" in request.headers.get("Accept", ""):
        return _error(f"no page has the address {request.path[:200]}", 404)
    return await handler(request)


def _error(message: str, status: int) -> web.Response:
    return _response(render(Page.of_error(message, status)), status)


def _cookie(request: web.Request) -> str:
    """Browsers share cookies between ports, and two services on a host must not sign each other out."""
    port = re.search(r":([0-9]+)$", request.host)
    return f"fairdraw_{port[1]}" if port else "fairdraw"


def _response(html: str, status: int) -> web.Response:
    return web.Response(text=html, status=status, content_type="text/html", headers=headers())


def _redirect(path: str) -> web.Response:
    own = path if _OWN_PATH.fullmatch(path) else "/"
    return web.Response(status=303, headers={**headers(), "Location": own})
