"""The moments at which this worker may start a request, when a rate applies.

Workers book stretches of one timeline, and a request takes up as much of it as the tightest rate demands.
So requests are spread evenly over the fleet, and a limit holds within any second, not only over a minute.
"""

from collections import deque
from dataclasses import dataclass

from workers.limits.share import ProviderLimits, Share

# A start may be used this late, and the headroom keeps the bunching that follows within the limit.
_LATE_SECONDS = 0.02
_HEADROOM = 0.97
_ROUND_SECONDS = 0.1  # booked by all workers together in one round
_BYTES_PER_TOKEN = 4
_FIRST_GUESS = 256.0
_LEARNING_RATE = 0.02
_CREDIT_CALLS = 20


@dataclass(slots=True)
class Permit:
    """Permission to send one request."""

    size: int  # bytes
    tokens: float = 0.0  # what the timeline was charged for it
    number: int = 0  # in the order of sending


class Timetable:
    def __init__(self, limits: ProviderLimits, share: Share) -> None:
        self.starts: deque[tuple[float, float]] = deque()  # when, and for how many tokens
        self._share = share
        self._request_seconds = _seconds_each(limits.requests_per_minute)
        self._token_seconds = _seconds_each(limits.tokens_per_minute)
        self._beyond_prompt = _FIRST_GUESS  # tokens that a call uses, over what its size suggests
        self._replies = 0
        self._debt = 0.0  # tokens used but not booked

    @property
    def applies(self) -> bool:
        return bool(self._request_seconds or self._token_seconds or self._share.note.pace.rate)

    async def book(self, first: Permit, ready: int) -> None:
        """Book starts for some of the `ready` calls, taking them to be like the `first`."""
        rate = self._share.note.pace.rate
        least = max(self._request_seconds, 1 / rate if rate else 0.0)
        tokens = self._expected(first)
        each = max(least, tokens * self._token_seconds, 1e-6)
        calls = max(1, min(ready, round(_ROUND_SECONDS * self._share.weight / each)))
        repaid = max(self._debt, 0.0)  # a credit only offsets debts: spent at once, it would be a burst
        each = max(least, (tokens + repaid / calls) * self._token_seconds)
        start = await self._share.book(each * calls, _LATE_SECONDS / 2)
        self._debt -= repaid
        self.starts.extend((start + each * place, tokens) for place in range(calls))

    def is_due(self, now: float) -> bool:
        while self.starts and self.starts[0][0] < now - _LATE_SECONDS:
            self.starts.popleft()
        return bool(self.starts) and self.starts[0][0] <= now

    def take(self, permit: Permit) -> None:
        _, booked = self.starts.popleft()
        permit.tokens = self._expected(permit)
        self._debt += permit.tokens - booked

    def settle(self, permit: Permit, tokens: int) -> None:
        """Correct the guess by the usage that the reply reports."""
        self._debt = max(self._debt + tokens - permit.tokens, -_CREDIT_CALLS * permit.tokens)
        self._replies += 1
        error = tokens - permit.size / _BYTES_PER_TOKEN - self._beyond_prompt
        self._beyond_prompt += error * max(_LEARNING_RATE, 1 / self._replies)

    def _expected(self, permit: Permit) -> float:
        return max(permit.size / _BYTES_PER_TOKEN + self._beyond_prompt, 1.0)


def _seconds_each(per_minute: float | None) -> float:
    return 60 / (per_minute * _HEADROOM) if per_minute else 0.0
