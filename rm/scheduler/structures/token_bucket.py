"""A token bucket."""

from fractions import Fraction

import attrs


@attrs.define(eq=False)
class TokenBucket:
    """A rate limit: tokens come at `rate` a second, and up to `burst` of them are saved."""

    rate: float
    burst: float
    level: float
    time: float = 0.0
    held_for: object = None  # The demand with the limit hold, which its tokens are being saved for.

    @classmethod
    def of(cls, rate: Fraction, burst: Fraction | int | None, last: "TokenBucket | None") -> "TokenBucket":
        """Makes a full bucket, or after a reload one with the level of the `last`."""
        size = float(rate if burst is None else burst)
        return cls(float(rate), size, last.level, last.time) if last else cls(float(rate), size, size)

    def wait(self, amount: float, now: float) -> float:
        """Returns the seconds until `amount` may be taken. A full bucket gives more than its burst, on credit."""
        missing = min(amount, self.burst) - self._level(now)
        return missing / self.rate if missing > self.rate * 1e-6 else 0.0

    def take(self, amount: float, now: float) -> None:
        self.level, self.time = self._level(now) - amount, now

    def _level(self, now: float) -> float:
        return min(self.burst, self.level + max(0.0, now - self.time) * self.rate)
