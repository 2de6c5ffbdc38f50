"""Values: tensors that are assigned once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from glowpy.graph.dims import Dim, Shape
from glowpy.graph.types import Array, DType, TensorType
from glowpy.support.mapped import spilled

if TYPE_CHECKING:
    from glowpy.graph.node import Node, Op

METHODS: dict[str, Callable[..., Value]] = {}
"""What a Value's operators and methods do. `glowpy.ops` fills this in."""


def _method(name: str) -> Callable[..., Value]:
    return lambda self, *arguments, **options: METHODS[name](self, *arguments, **options)


def _reflected(name: str) -> Callable[..., Value]:
    return lambda self, other: METHODS[name](other, self)


class Value:
    """A typed tensor: a node's result, a `Constant` or a `Placeholder`.

    It has NumPy's operators, except that `==` compares identity: use `ops.equal`.
    """

    __slots__ = ("name", "node", "type")
    __array_ufunc__ = None  # so that `array + value` comes to us
    __iter__ = None

    def __init__(self, type: TensorType, node: Node | None = None, name: str = "") -> None:
        self.type = type
        self.node = node
        self.name = name

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def size(self) -> Dim:
        return self.type.size

    @property
    def op(self) -> Op | None:
        """The operator that computes this value, if any does."""
        return self.node.op if self.node else None

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.node.operands if self.node else ()

    def __repr__(self) -> str:
        return f"<{self.op or type(self).__name__} {self.name!r}: {self.type}>"

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value until the model runs; use ops.where")

    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _method("mod"), _reflected("mod")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _method("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _method("right_shift"), _reflected("right_shift")
    __lt__, __gt__ = _method("less"), _reflected("less")
    __le__, __ge__ = _method("less_equal"), _reflected("less_equal")
    __neg__ = _method("negative")
    __abs__ = _method("absolute")
    __invert__ = _method("invert")
    __getitem__ = _method("index")
    astype = _method("cast")
    reshape = _method("reshape")
    transpose = _method("transpose")
    sum = _method("reduce_sum")
    prod = _method("reduce_prod")
    max = _method("reduce_max")
    min = _method("reduce_min")
    mean = _method("reduce_mean")


class Constant(Value):
    """A tensor known at compile time. The array is never written, and may be memory-mapped."""

    __slots__ = ("array",)

    def __init__(self, array: Any, name: str = "") -> None:
        self.array: Array = spilled(np.asarray(array)).view()
        self.array.flags.writeable = False
        super().__init__(TensorType.of(self.array), name=name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    @property
    def place(self) -> Hashable:
        """Equal for constants that show the same memory alike, apart from axes of size one."""
        array = self.array.squeeze()
        return array.ctypes.data, array.dtype, array.shape, array.strides


class Placeholder(Value):
    """A tensor that a function's caller supplies."""

    __slots__ = ()

    def __init__(self, type: TensorType, name: str = "") -> None:
        super().__init__(type, name=name)
