"""Sizes and durations as people write them."""

import math
import re
from fractions import Fraction
from typing import NewType

from yarn_common.errors import InvalidInput

Seconds = NewType("Seconds", float)
MiB = NewType("MiB", int)

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})"
_MIB_PER: dict[str, Fraction | int] = {"k": Fraction(1, 1024), "m": 1, "g": 1024, "t": 1024**2, "p": 1024**3}
_SECONDS_PER: dict[str, Fraction | int] = {
    "ms": Fraction(1, 1000),
    "s": 1,
    "min": 60,
    "m": 60,
    "h": 3600,
    "d": 86400,
}


def parse_memory(value: object) -> MiB:
    """Reads a size, rounded up to MiB. A bare number is MiB.

    G, GB, Gi and GiB all mean 1024 MiB, as they do to `java -Xmx` and Slurm.
    """
    match = re.fullmatch(_NUMBER + r"\s*(?:([kmgtp])i?b?)?", str(value).strip().lower())
    if not match:
        raise InvalidInput(f"{value!r} is not an amount of memory. Write it like 512MiB or 2GiB.")
    return MiB(math.ceil(Fraction(match[1]) * _MIB_PER[match[2] or "m"]))


def format_memory(mib: int) -> str:
    """Writes a size exactly, so that it parses back to the same number."""
    if mib >= 1024**2 and mib % 1024**2 == 0:
        return f"{mib // 1024**2}TiB"
    return f"{mib / 1024:.12g}GiB" if mib >= 1024 and mib % 256 == 0 else f"{mib}MiB"


def parse_duration(value: object) -> Seconds:
    """Reads a duration. A bare number is seconds, and parts add up, as in 1h30m."""
    if isinstance(value, float) and 0 <= value < 1e15:
        return Seconds(float(value))
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return Seconds(float(text))
    part = _NUMBER + rf" ?({'|'.join(_SECONDS_PER)}) ?"
    if not re.fullmatch(f"(?:{part}){{1,5}}", text):
        raise InvalidInput(f"{value!r} is not a duration. Write it like 500ms, 30s, 10m or 1h30m.")
    return Seconds(float(sum(Fraction(n) * _SECONDS_PER[unit] for n, unit in re.findall(part, text))))


def format_duration(seconds: float) -> str:
    """Writes a duration, rounded for reading: 250ms, 2.5s, 1m30s, 3d4h."""
    if seconds < 0.9995:
        return f"{round(seconds * 1000)}ms" if seconds > 0 else "0s"
    if seconds < 59.95:
        return f"{seconds:.3g}s"
    parts = []
    left = round(seconds)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, length)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2])
