"""Exact numbers and lists of resources, to and from the text of Hadoop's properties."""

import re
from collections.abc import Mapping
from fractions import Fraction

from yarn_common.base.resources import HADOOP_NAMES, MEMORY, our_name, parse_amounts
from yarn_common.documents.codec import DECIMAL
from yarn_common.errors import InvalidInput, shown

JAVA_INT_MAX = 2**31 - 1

_PLACES = 24
_DECIMAL = re.compile(f"({DECIMAL})[fF]?")  # Java takes 1.5f.
_RATIO = re.compile(r"-?[0-9]{1,30}/[1-9][0-9]{0,30}")
_UNITS = {
    **{unit: 1000**power for power, unit in enumerate(("k", "M", "G", "T", "P"), 1)},
    **{unit: 1024**power for power, unit in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi"), 1)},
}


def parse_fraction(value: object, what: str = "a number") -> Fraction:
    """Reads a decimal, or a ratio such as 1/3, exactly. `what` says in an error what was expected."""
    text = str(value).strip()
    if _RATIO.fullmatch(text):
        return Fraction(text)
    if not (match := _DECIMAL.fullmatch(text)):
        raise InvalidInput(f"Expected {what}, not {shown(value)}.")
    exact = Fraction(match[1])
    # Hadoop reads only decimals, so a third is written to it rounded. This undoes that.
    simple = exact.limit_denominator(10**10)
    return simple if abs(simple - exact) <= Fraction(1, 10**_PLACES) else exact


def decimal(number: Fraction) -> str:
    """Writes a number as a decimal, rounded to 24 places."""
    whole, part = divmod(round(abs(number) * 10**_PLACES), 10**_PLACES)
    return f"{'-' * (number < 0)}{whole}.{part:0{_PLACES}}".rstrip("0").rstrip(".")


def exact(number: Fraction) -> str:
    """Writes a number as a decimal if that is exact, and otherwise as a ratio."""
    return decimal(number) if Fraction(decimal(number)) == number else str(number)


def parse_java_int(text: str) -> int:
    """Reads a whole number as Hadoop's configuration does: in decimal, or in hexadecimal after 0x."""
    if not re.fullmatch(r"[+-]?[0-9]{1,19}|-?0[xX][0-9a-fA-F]{1,16}", text.strip()):
        raise InvalidInput(f"Expected a whole number with no unit, not {shown(text)}.")
    return int(text, 16 if "x" in text.lower() else 10)


def parse_pairs(text: str) -> dict[str, str]:
    """Reads `a=1, b=2`."""
    pairs = [item.partition("=") for item in text.split(",") if item.strip()]
    if not all(equals and key.strip() for key, equals, _ in pairs):
        raise InvalidInput(f"Expected name=value pairs with commas between them, not {shown(text)}.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def parse_hadoop_amounts(texts: Mapping[str, str]) -> dict[str, int]:
    """Reads amounts by resource name, in Hadoop's units: 1G of memory is a billion bytes, and a bare number is MiB."""
    amounts = {}
    for name, text in texts.items():
        match = re.fullmatch(rf"([0-9]{{1,18}}) *({'|'.join(_UNITS)})?", text.strip())
        if not match:
            raise InvalidInput(f"{name} is {shown(text)}. Write a whole number, with a unit like Gi or none.")
        amount = int(match[1]) * _UNITS.get(match[2], 1)
        amounts[name] = amount // 1024**2 if match[2] and our_name(name) == MEMORY else amount
    return parse_amounts(amounts)


def hadoop_resource_name(name: str) -> str:
    return HADOOP_NAMES.get(name, name)
