"""Signed alerts. docs/operating.md shows how a receiver verifies them."""

import hashlib
import hmac
import time
from typing import Any

import orjson

from runner.errors import Unavailable
from runner.http import Transient, persist, send

PATIENCE_SECONDS = 30


def deliver(url: str, secret: str, payload: dict[str, Any]) -> None:
    """Blocks for under a minute. Raises Unavailable unless the receiver answered with a 2xx."""
    if not secret:
        raise Unavailable("the webhook's secret is empty, and nothing is sent unsigned")
    body = orjson.dumps(payload)
    delivery = hashlib.sha256(body).hexdigest()[:32]  # the same when the scheduler sends it again

    def post() -> None:
        timestamp = str(int(time.time()))
        signature = hmac.new(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hexdigest()
        headers = {
            "X-Fairdraw-Delivery": delivery,
            "X-Fairdraw-Timestamp": timestamp,
            "X-Fairdraw-Signature": f"sha256={signature}",
        }
        status = send("the webhook", "POST", url, headers, body).status
        if status >= 300:
            error = Transient if status >= 500 or status in (408, 429) else Unavailable
            raise error(f"the webhook answered {status}")

    persist(post, PATIENCE_SECONDS)
