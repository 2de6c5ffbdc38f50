"""Every case, by family."""

from tools.operators import (
    elementwise,
    movement,
    products,
    reductions,
    resampling,
    selection,
    windows,
)

FAMILIES = {
    family.__name__.rpartition(".")[2]: family.CASES
    for family in (elementwise, movement, reductions, windows, products, selection, resampling)
}
