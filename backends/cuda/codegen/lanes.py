"""A thread's work on a few neighbouring elements, which it loads and stores together if it can."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from glowpy.backends.cuda.codegen.formats import c_type
from glowpy.backends.cuda.codegen.tensor import WIDEST_BYTES, Counter, Tensor
from glowpy.backends.cuda.codegen.writer import KernelWriter


def widths(counter: Counter, tensors: Sequence[Tensor]) -> list[int]:
    """What each tensor allows along the counter, if no pack of any may pass the widest access."""
    limit = WIDEST_BYTES // max(tensor.dtype.itemsize for tensor in tensors)
    return [tensor.widest(counter, limit) for tensor in tensors]


class Lanes:
    """`width` elements along the last counter of `place`, which stands at a multiple of that."""

    def __init__(self, k: KernelWriter, place: Sequence[Counter | str], width: int) -> None:
        *self._outer, inner = place
        assert isinstance(inner, Counter)
        self._k, self._inner, self.width = k, inner, width
        self.lane = "0" if width == 1 else k.name("lane")
        """The variable that `each` counts with."""

    @contextmanager
    def each(self) -> Iterator[None]:
        if self.width == 1:
            yield
            return
        self._k.line("#pragma unroll")
        with self._k.block(f"for (int {self.lane} = 0; {self.lane} < {self.width}; ++{self.lane})"):
            yield

    def read(self, tensor: Tensor) -> str:
        """The tensor's element, for use within `each`."""
        if not self._are_packed(tensor):
            return self._single(tensor)
        first = tensor.at(*self._outer, self._inner)
        pack = self._k.let("pack", f"load<{self.width}>(&{first})", "auto")
        return f"{pack}.lanes[{self.lane}]"

    def pack(self, tensor: Tensor) -> str:
        """All the lanes' elements of the tensor, as an initialiser of a `Pack`."""
        if self._are_packed(tensor):
            return f"load<{self.width}>(&{tensor.at(*self._outer, self._inner)})"
        return f"{{{', '.join(self._single(tensor, str(lane)) for lane in range(self.width))}}}"

    def write(self, tensor: Tensor, element: Callable[[], str]) -> None:
        """Call `element` within `each`, and store what it gives."""
        k, is_packed = self._k, self._are_packed(tensor)
        pack = k.name("results")
        if is_packed:
            k.line(f"Pack<{c_type(tensor.dtype)}, {self.width}> {pack};")
        target = f"{pack}.lanes[{self.lane}]" if is_packed else self._single(tensor)
        with self.each():
            k.line(f"{target} = {element()};")
        if is_packed:
            k.line(f"store(&{tensor.at(*self._outer, self._inner)}, {pack});")

    def _are_packed(self, tensor: Tensor) -> bool:
        return 1 < self.width <= tensor.widest(self._inner)

    def _single(self, tensor: Tensor, lane: str = "") -> str:
        inner = self._inner
        at = inner if self.width == 1 else inner.named(f"({inner.name} + {lane or self.lane})")
        return tensor.at(*self._outer, at)
