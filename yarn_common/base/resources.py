"""An amount of memory, vcores and any named resources."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import attrs

from yarn_common.base.units import format_memory, parse_memory
from yarn_common.errors import InvalidInput, did_you_mean

MEMORY = "memory"
VCORES = "vcores"
GPU = "gpu"
MAX_AMOUNT = 2**40
MAX_NAMED = 32

HADOOP_NAMES = {MEMORY: "memory-mb", GPU: "yarn.io/gpu"}
_OUR_NAMES = {theirs: ours for ours, theirs in HADOOP_NAMES.items()}
# These would be taken for a named resource that no node has, when a built-in one was meant.
_NEAR_MISSES = {"mem", "memroy", "ram", "cpu", "cpus", "core", "cores", "vcore", "vcpu", "vcpus", "gpus"}


def our_name(name: str) -> str:
    """Treadle's name for a resource that Hadoop calls `name`."""
    return _OUR_NAMES.get(name, name)


@attrs.frozen(cache_hash=True)
class Resources:
    """An immutable amount of memory, vcores and named resources such as GPUs."""

    memory_mib: int = 0
    vcores: int = 0
    named: tuple[tuple[str, int], ...] = ()  # Sorted by name, with no zeros.

    @classmethod
    def of(cls, amounts: Iterable[tuple[str, int]]) -> "Resources":
        """Builds an amount from pairs of a name and a number, which are not checked."""
        rest = dict(amounts)
        memory, vcores = rest.pop(MEMORY, 0), rest.pop(VCORES, 0)
        return cls(memory, vcores, tuple(sorted(item for item in rest.items() if item[1])))

    @classmethod
    def total(cls, parts: Iterable["Resources"]) -> "Resources":
        total: Counter[str] = Counter()
        for part, times in Counter(parts).items():
            total.update({name: amount * times for name, amount in part.items()})
        return cls.of(total.items())

    @classmethod
    def parse(cls, data: object, default: "Resources | None" = None) -> "Resources":
        """Reads `{memory: 2GiB, vcores: 1, gpu: 1}`. What is left out comes from `default`."""
        if isinstance(data, Resources):
            return data
        return cls.of([*(default.items() if default else ()), *parse_amounts(data).items()])

    def items(self) -> Iterator[tuple[str, int]]:
        """Each resource's name and amount: memory and vcores first, even if they are 0."""
        yield MEMORY, self.memory_mib
        yield VCORES, self.vcores
        yield from self.named

    def get(self, name: str) -> int:
        return next((amount for key, amount in self.items() if key == name), 0)

    def __str__(self) -> str:
        return ", ".join(describe_amount(name, amount) for name, amount in self.items())


def parse_amounts(data: object) -> dict[str, int]:
    """Reads only the resources that a mapping names, for settings where one that is left out is not zero."""
    if not isinstance(data, Mapping):
        raise InvalidInput(f"{data!r} is not a set of resources. Write it like {{memory: 2GiB, vcores: 1}}.")
    if len(data) > MAX_NAMED + 2:
        raise InvalidInput(f"There are {len(data)} resources; at most {MAX_NAMED} named ones are allowed.")
    return dict(_parse_amount(our_name(str(name)), value) for name, value in data.items())


def _parse_amount(name: str, value: object) -> tuple[str, int]:
    if name.lower() in _NEAR_MISSES or (name != name.lower() and name.lower() in (MEMORY, VCORES, GPU)):
        raise InvalidInput(f"{name!r} is not a resource." + did_you_mean(name.lower(), [MEMORY, VCORES, GPU]))
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_./-]{0,127}", name):
        raise InvalidInput(f"{name!r} is not a resource name. Use letters, digits and _ . / -")
    if name == MEMORY:
        amount: int = parse_memory(value)
    elif whole := re.fullmatch(r"([0-9]{1,18})(\.0*)?", str(value).strip()):
        amount = int(whole[1])
    else:
        raise InvalidInput(f"{name} must be a whole number, 0 or more, not {value!r}.")
    if amount > MAX_AMOUNT:
        raise InvalidInput(f"{name} is {value}; the most that can be counted is {MAX_AMOUNT}.")
    return name, amount


def describe_amount(name: str, amount: int) -> str:
    """An amount of one resource as a message shows it, such as `2GiB` or `4 gpu`."""
    if name == MEMORY:
        return format_memory(amount)
    return "1 vcore" if (name, amount) == (VCORES, 1) else f"{amount} {name}"
