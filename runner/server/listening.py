"""Listening on a port, and closing the connections of clients that stall."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from runner.errors import BadInput

IDLE_SECONDS = 65  # until a request's headers are complete; proxies commonly keep a connection for 60
STALL_SECONDS = 30  # in which a body or a reply must move on by _LEAST_BYTES
_LEAST_BYTES = 16 * 1024
_BACKLOG = 2048  # a thousand pollers come back at once after a restart


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[str]:
    """Serve the app, and give its address. Port 0 takes a free one."""
    app.middlewares.insert(0, _watch_transfers)
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=10, keepalive_timeout=IDLE_SECONDS
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=_BACKLOG).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise BadInput(f"cannot listen on {host}, port {port}: {cause}") from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@web.middleware
async def _watch_transfers(request: web.Request, handler: Handler) -> web.StreamResponse:
    """aiohttp puts no time limit on reading a body or on writing a reply."""
    transport, body = request.transport, request.content
    if transport is None:
        return await handler(request)
    _watch(transport, lambda: None if body.is_eof() else body.total_bytes)
    try:
        return await handler(request)
    finally:
        # The first look must come after aiohttp has handed the reply to the transport.
        asyncio.get_running_loop().call_later(
            STALL_SECONDS / 10, _watch, transport, lambda: transport.get_write_buffer_size() or None
        )


def _watch(transport: asyncio.Transport, position: Callable[[], int | None], last: int | None = None) -> None:
    """`position` counts the bytes of a transfer, and gives None once it is complete."""
    if (now := position()) is None:
        return
    if last is not None and abs(now - last) < _LEAST_BYTES:
        transport.abort()
    else:
        asyncio.get_running_loop().call_later(STALL_SECONDS, _watch, transport, position, now)
