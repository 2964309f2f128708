"""The keys under which draws and scores are stored. Paid work hangs on them: they must never change."""

from collections.abc import Mapping
from typing import Any

import orjson

from runner.ledger.blobs import key_of

# A model writes a schema's properties in the order given, so here order is part of the request.
_ORDERED = ("schema", "tools")
_AGAIN = "-again"


def draw_key(
    repo: str, epoch: int, case: str, request: Mapping[str, Any], code: tuple[object, ...] | None
) -> str:
    """`code` is the snapshot of the sources, the folder that they run in, and any changed `pass_env`."""
    ordered = [orjson.dumps(request[part]).decode() for part in _ORDERED if part in request]
    return key_of("draw", repo, epoch, case, request, code, ordered)


def check_key(identity: Mapping[str, Any], *environment: int) -> str:
    return key_of("check", identity, *environment)


def second_opinion(check: str) -> str:
    """The key for judging the same output again."""
    return check + _AGAIN


def first_opinion(check: str) -> str:
    return check.removesuffix(_AGAIN)
