"""Amounts of memory, as people write them."""

import re
from fractions import Fraction
from numbers import Integral

from glowpy.errors import UsageError

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_UNITS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_AMOUNT = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-z]*)\s*")


def byte_count(amount: int | str | None, what: str) -> int | None:
    """The bytes in 65536, "64KiB" or "1.5MB", rounded down. An error calls the amount `what`."""
    if amount is None:
        return None
    parsed = _AMOUNT.fullmatch(str(amount).lower()) if isinstance(amount, Integral | str) else None
    unit = _UNITS.get(parsed[2]) if parsed else None
    count = int(Fraction(parsed[1]) * unit) if parsed and unit else 0
    # A fraction of bytes is a size whose unit was forgotten.
    if count < 1 or (unit == 1 and "." in str(amount)):
        raise UsageError(
            f"{what} must be a number of bytes, such as 65536, 64KiB or 1.5MB, not {amount!r}"
        )
    return count
