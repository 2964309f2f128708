"""The board and the timeline in Redis or Valkey."""

import asyncio
from typing import Any

from redis.asyncio import Redis
from redis.commands.core import AsyncScript
from redis.exceptions import RedisError

from workers.limits.store import NOTE_SECONDS, Board, StoreDown

BOARD = "fairdraw:limits:{}:board"  # a hash of each worker's latest note on a provider
_TIMELINE = "fairdraw:limits:{}:timeline"  # the time up to which its rate is booked
_TIMEOUT_SECONDS = 2
# Times travel as text, since Redis cuts a Lua number down to an integer.
_CLOCK = """
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function text(time) return string.format('%.6f', time) end
"""
_POST = """
local life = tonumber(ARGV[3])
redis.call('HSET', KEYS[1], ARGV[1], text(now) .. ' ' .. ARGV[2])
redis.call('PEXPIRE', KEYS[1], math.ceil(life * 1000))
local notes = redis.call('HGETALL', KEYS[1])
for i = 1, #notes, 2 do
    local written = tonumber(string.match(notes[i + 1], '^%S+'))
    if written + life < now then redis.call('HDEL', KEYS[1], notes[i]) end
end
return {text(now), notes}
"""
_BOOK = """
local start = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), tonumber(ARGV[2]), now - ARGV[3])
local finish = start + ARGV[1]
redis.call('SET', KEYS[1], text(finish), 'PX', math.ceil((finish - now + 1) * 1000))
return {text(now), text(start)}
"""


class RedisStore:
    def __init__(self, url: str) -> None:
        self._redis = Redis.from_url(url)
        self._post = self._redis.register_script(_CLOCK + _POST)
        self._book = self._redis.register_script(_CLOCK + _BOOK)

    async def post(self, provider: str, holder: str, note: bytes) -> Board:
        now, fields = await self._run(self._post, BOARD.format(provider), holder, note, NOTE_SECONDS)
        notes = {}
        for name, value in zip(fields[::2], fields[1::2], strict=True):
            written, _, text = value.partition(b" ")
            notes[name.decode()] = float(written), text
        return Board(float(now), notes)

    async def book(
        self, provider: str, seconds: float, not_before: float, grace: float
    ) -> tuple[float, float]:
        now, start = await self._run(self._book, _TIMELINE.format(provider), seconds, not_before, grace)
        return float(now), float(start)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _run(self, script: AsyncScript, key: str, *args: str | bytes | float) -> Any:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await script([key], args)
        except (RedisError, OSError) as error:
            raise StoreDown(str(error) or "no answer") from error
