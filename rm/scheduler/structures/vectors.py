"""Resources packed into one integer, 64 bits to a resource.

Adding and subtracting sizes is then one integer operation, and "does it fit" is four. The top bit of each
lane is a guard: set it before subtracting, and it is still set afterwards unless that lane went below zero.
"""

from yarn_common.base.resources import MEMORY, VCORES, Resources
from yarn_common.errors import InvalidInput

Vector = int

LANE = (1 << 63) - 1
VCORE_BITS = LANE << 64
MAX_LANES = 64


class Lanes:
    def __init__(self) -> None:
        self.shifts: dict[str, int] = {}
        self.counted: dict[str, int] = {}  # The shifts of the resources that decide what fits.
        self.counted_bits: Vector = 0
        self._memory_only = False
        self._guards = self._counted_guards = 0
        self.shift(MEMORY)
        self.shift(VCORES)

    def count(self, *, memory_only: bool) -> None:
        self._memory_only = memory_only
        self.counted = {MEMORY: 0} if memory_only else dict(self.shifts)
        self.counted_bits = sum(LANE << shift for shift in self.counted.values())
        self._guards = sum(LANE + 1 << shift for shift in self.shifts.values())
        self._counted_guards = sum(LANE + 1 << shift for shift in self.counted.values())

    def shift(self, name: str) -> int:
        if name not in self.shifts:
            if len(self.shifts) == MAX_LANES:
                raise InvalidInput(f"The cluster already has {MAX_LANES} kinds of resource; {name} is one more.")
            self.shifts[name] = 64 * len(self.shifts)
            self.count(memory_only=self._memory_only)
        return self.shifts[name]

    def await_names(self, resources: Resources) -> None:
        """For an ask. Lanes are never given back, so misspelt names may take only half, and nodes have the rest."""
        for name, _ in resources.named:
            if name not in self.shifts and len(self.shifts) >= MAX_LANES // 2:
                raise InvalidInput(f"No node has the resource {name}, and too many others are awaited already.")
            self.shift(name)

    def pack(self, resources: Resources) -> Vector:
        if not resources.named:
            return resources.memory_mib + (resources.vcores << 64)
        return sum(amount << self.shift(name) for name, amount in resources.items())

    def unpack(self, vector: Vector) -> Resources:
        if not vector >> 128:
            return Resources(vector & LANE, vector >> 64)
        return Resources.of((name, vector >> shift & LANE) for name, shift in self.shifts.items())

    def fits(self, size: Vector, room: Vector) -> bool:
        guards = self._counted_guards
        return (room | self._guards) - size & guards == guards

    def minus(self, left: Vector, right: Vector) -> Vector:
        """Lane by lane, stopping at zero."""
        difference = (left | self._guards) - right
        guards = difference & self._guards
        return difference ^ guards if guards == self._guards else difference & guards - (guards >> 63)

    def least(self, left: Vector, right: Vector) -> Vector:
        return left - self.minus(left, right)

    def most(self, left: Vector, right: Vector) -> Vector:
        return right + self.minus(left, right)

    def times(self, size: Vector, room: Vector) -> int:
        """How many of `size` fit."""
        wanted = ((size >> shift & LANE, shift) for shift in self.counted.values())
        return min((room >> shift & LANE) // amount for amount, shift in wanted if amount)

    def short(self, size: Vector, room: Vector) -> tuple[str, int]:
        """The name and shift of a resource in which `size` does not fit; a named one before the others."""
        lanes = reversed(self.counted.items())
        return next(lane for lane in lanes if size >> lane[1] & LANE > room >> lane[1] & LANE)
