"""A Chat Completions server that costs almost nothing, so that only its clients are measured.

Usage: python provider.py LATENCY SENTENCES. It prints its port.
"""

import asyncio
import itertools
import sys

import orjson
import uvloop

LATENCY = float(sys.argv[1])
ANSWER = "Yes, we will refund it. " + "The parcel was held at the depot, and we are sorry about that. " * int(
    sys.argv[2]
)
REASON = "It is polite, and it answers the question."
GRADES = {
    "judge": orjson.dumps({"reasoning": REASON, "score": 1}).decode(),
    "geval": orjson.dumps({"reason": REASON, "score": 10}).decode(),  # as DeepEval asks for it
}
serials = itertools.count()


def reply(request):
    model = orjson.loads(request)["model"]
    message = {"role": "assistant", "content": GRADES.get(model) or f"{ANSWER}{next(serials)}"}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    usage = {"prompt_tokens": 150, "completion_tokens": 150, "total_tokens": 300}
    body = orjson.dumps(
        {"id": "1", "object": "chat.completion", "model": model, "choices": [choice], "usage": usage}
    )
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
        len(body),
        body,
    )


class Exchange(asyncio.Protocol):
    """aiohttp sends one request at a time on a connection, always with its length."""

    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        head, ended, body = self.received.partition(b"\r\n\r\n")
        if ended and len(body) >= int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0]):
            self.received = b""
            if LATENCY:
                asyncio.get_running_loop().call_later(LATENCY, self.send, reply(body))
            else:
                self.send(reply(body))

    def send(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)


async def main():
    server = await asyncio.get_running_loop().create_server(Exchange, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


uvloop.run(main())
