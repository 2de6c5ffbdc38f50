"""Work on several threads. It is apart from `cores`, which `--help` imports."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from glowpy.support.cores import usable_cores

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def on_cores(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """A `map` for work that waits for memory or files, which a few cores keep busy."""
    with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
        return list(pool.map(function, items))
