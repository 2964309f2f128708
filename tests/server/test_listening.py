"""Clients that stall are closed, and those that are only slow are served."""

import asyncio
import socket
from contextlib import suppress

import pytest
from aiohttp import web

from runner.server import listening

LARGE = 16 << 20  # more than the kernel buffers
POST = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"


@pytest.fixture
async def connect(monkeypatch):
    """Gives a client's socket, and the server's transports that have had a request."""
    monkeypatch.setattr(listening, "IDLE_SECONDS", 0.5)
    monkeypatch.setattr(listening, "STALL_SECONDS", 0.5)
    transports = []

    async def handle(request):
        transports.append(request.transport)
        body = await request.read()
        await asyncio.sleep(float(request.query.get("wait", 0)))
        return web.Response(body=b"x" * int(request.query.get("size", 0)) + b"read %d" % len(body))

    app = web.Application()
    app.router.add_route("*", "/", handle)
    async with listening.listening(app, "127.0.0.1", 0) as url:
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
            client.setblocking(False)
            yield client, transports


async def received(client):
    """All that comes until the server closes."""
    chunks = []
    try:
        while chunk := await asyncio.get_running_loop().sock_recv(client, 1 << 20):
            chunks.append(chunk)
    except ConnectionResetError:
        pass
    return b"".join(chunks)


@pytest.mark.parametrize("start", [b"", b"GET / HTTP/1.1\r\nX-Slow: ", POST % 100_000], ids=len)
async def test_a_request_that_stalls_or_drips_is_closed(connect, start):
    client, _ = connect
    client.send(start)
    closed = asyncio.create_task(received(client))
    while not (await asyncio.wait([closed], timeout=0.05))[0]:
        if start:
            with suppress(ConnectionError):
                client.send(b"a")
    assert closed.result() == b""


async def test_a_reply_that_is_not_read_is_dropped(connect):
    client, transports = connect
    client.send(b"GET /?size=%d HTTP/1.1\r\nHost: x\r\n\r\n" % LARGE)
    while not (transports and transports[0].is_closing()):
        await asyncio.sleep(0.02)
    assert 0 < len(await received(client)) < LARGE


async def test_a_slow_upload_and_a_long_wait_are_served(connect):
    client, _ = connect
    client.send((POST % 800_000).replace(b"/ ", b"/?wait=0.6 ", 1))
    for _ in range(40):
        await asyncio.get_running_loop().sock_sendall(client, b"a" * 20_000)
        await asyncio.sleep(0.02)
    assert (await received(client)).endswith(b"read 800000")
