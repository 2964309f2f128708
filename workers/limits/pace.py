"""Finds a provider's rate from its 429s, by additive increase and multiplicative decrease.

The fleet counts its rejections in windows of a second or more. A cut goes below what the provider accepted,
so 429s that outlast it are noise and not load. Only an excess over that noise leads to another cut.
"""

import math
from dataclasses import dataclass, replace

_WINDOW_SECONDS = 1.0
_DECREASE = 0.93
_INCREASE = 0.004  # of the limit, each second
_FIRST_STEP = 0.15  # of the rate, where no limit is known
_PAST_LIMIT = 1.01
_DEEPEST = 0.8  # at a low rate, one rejection is a large share of a window
_TOLERATED = 0.025  # of calls
_FEW = 3  # fewer rejections are no reason to start limiting
_MOST_NOISE = 0.4
_FEWEST_CALLS = 10  # or a low rate would rise on no evidence
_ENOUGH_CALLS = 30  # to tell a share of 429s
_LONGEST_SECONDS = 10  # to wait for that many
_SLOWEST = 0.05


@dataclass(frozen=True, slots=True)
class Pace:
    window: int = 0  # counts up, so that the latest pace wins
    since: float = 0.0
    rate: float | None = None  # requests a second; None until 429s ask for a limit
    limit: float = 0.0  # the rate that was accepted before the last cut; 0 if that told little
    cuts: int = 0  # in a row, just before this window
    step: float = 0.0  # by which the rate has just risen
    noise: float = 0.0  # the share of calls that is rejected at any rate

    def restart(self, now: float) -> "Pace":
        return replace(self, window=self.window + 1, since=now, cuts=0, step=0.0)

    def after(self, now: float, paused: float, sent: int, rejected: int) -> "Pace":
        """The next window, or this one while it is too early to say. `paused` seconds of it were a pause."""
        seconds = now - self.since - paused
        if not sent or seconds + (paused if rejected else 0) < _WINDOW_SECONDS:
            return self
        following, share = self.restart(now), min(rejected / sent, 1.0)
        sending = sent / max(seconds, _WINDOW_SECONDS)
        if rejected > sent * _MOST_NOISE + math.sqrt(sent):  # more than any noise explains
            if self.rate:
                return following._cut(self.rate * max(1 - share, 0.5))
            return following._cut(sending * (1 - share) or sending / 2)
        if sent < _FEWEST_CALLS and seconds < _LONGEST_SECONDS and not paused:
            return self
        short = sent < _ENOUGH_CALLS and seconds < _LONGEST_SECONDS
        if self.rate and self.cuts:
            return (
                self
                if short
                else following._measure_noise(self.rate, self.cuts, share if rejected > 1 else 0.0)
            )
        expected = self.noise * sent
        # A rejection that pauses the fleet is too dear to put up with.
        excess = rejected > expected + 3 * math.sqrt(expected) + (0 if paused else _TOLERATED * sent)
        if excess and not self.rate and rejected >= _FEW:
            return following._cut(sending * (1 - share))
        if excess and self.rate:
            accepted = min(self.rate * max(1 - share, _DEEPEST), self.rate - self.step / 2)
            return replace(following._cut(accepted), limit=accepted)
        if short and rejected > expected:
            return self
        if not self.rate or self.rate > 3 * sending:
            return replace(following, rate=None)
        # Past the limit, which has thus risen, the steps grow as in TCP's slow start.
        past = (
            self.rate * (1 - self.noise) - self.limit * _PAST_LIMIT
            if rejected <= expected + math.sqrt(expected)
            else 0
        )
        step = max(
            (self.limit or self.rate) * _INCREASE * seconds,
            min(past, max(self.rate * _FIRST_STEP, self.step * 1.5)),
        )
        return replace(following, rate=self.rate + step, step=step)

    def _measure_noise(self, rate: float, cuts: int, share: float) -> "Pace":
        """After one cut, 429s may mean that it was too timid. After a second, they are noise."""
        if share and (cuts == 1 or share > _MOST_NOISE):
            return replace(self, rate=max(rate * _DEEPEST, _SLOWEST), cuts=2)
        return replace(self, noise=share, rate=max(rate, self.limit * _DECREASE) / (1 - share))

    def _cut(self, accepted: float) -> "Pace":
        return replace(self, rate=max(accepted * _DECREASE, _SLOWEST), limit=0.0, cuts=1)
