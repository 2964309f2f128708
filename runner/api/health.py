"""Whether this process can serve."""

import redis

from runner.api.models import Readiness
from runner.service import Service

_REDIS_SECONDS = 0.5


def readiness(service: Service) -> Readiness:
    """Only the ledger decides: without Redis, jobs are still accepted and read, and wait for it."""
    service.db.ping()
    url = service.settings.redis_url
    return Readiness(redis=_answers(url) if url else None)


def _answers(url: str) -> bool:
    timeouts = {"socket_timeout": _REDIS_SECONDS, "socket_connect_timeout": _REDIS_SECONDS}
    try:
        with redis.Redis.from_url(url, **timeouts) as client:
            return bool(client.ping())
    except redis.RedisError:
        return False
