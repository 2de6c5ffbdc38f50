"""Random products with weights in blocks, and what NumPy makes of them."""

import ml_dtypes
import numpy as np

from glowpy import ops
from glowpy.graph import Symbol
from glowpy.ops.layers.blocks import RoundBlocks
from glowpy.passes.integers.packing import packed_block
from tests.compiling import assert_close, function_of

# The type of the codes, and their range.
CODES = [
    (ml_dtypes.uint4, 0, 15),
    (ml_dtypes.int4, -8, 7),
    (np.uint8, 0, 255),
    (np.int8, -128, 127),
    (np.int8, -32, 31),
    (np.uint8, 0, 31),
    (ml_dtypes.uint2, 0, 3),
]


class BlockCase:
    """A product with an epilogue, and a lookup in the same weights."""

    def __init__(self, seed, most_rows=40):
        self.rows = Symbol("rows", 1, most_rows)
        rows = self.rows.dim
        rng, (kind, low, high) = np.random.default_rng(seed), CODES[seed % len(CODES)]
        self.block, self.rounds = int(rng.choice([16, 32, 32, 64, 256])), seed % 3 != 2
        self.width, self.depth = int(rng.integers(1, 70)), int(rng.choice([32, 40, 96, 300, 512]))
        blocks = (self.width, -(-self.depth // self.block))
        codes = rng.integers(low, high + 1, (self.width, self.depth))
        codes[0] = high  # The largest sums, with the first row of activations.
        scales = rng.standard_normal(blocks).astype(np.float16 if seed % 2 else np.float32)
        zeros = [
            np.zeros((), kind),
            np.array((low + high + 1) // 2).astype(kind),
            rng.integers(low, high + 1, blocks).astype(kind),
            rng.uniform(low, high, blocks).astype(np.float32),
        ][int(rng.integers(4))]
        spread = [np.broadcast_to(x, blocks).astype(float) for x in (scales, zeros)]
        scale, zero = (x.repeat(self.block, 1)[:, : self.depth] for x in spread)
        self.weights = (codes - zero) * scale
        operands = codes.astype(kind), scales.astype(np.float32), zeros
        axis = int(rng.integers(2))
        table = ops.Dequantize(block=self.block, axis=axis)(
            *(ops.as_value(x if axis else x.T.copy()) for x in operands)
        )
        table = table if axis else table.transpose()

        def build(x, residual):
            factor = RoundBlocks(packed_block(self.block))(x) if self.rounds else x
            return factor @ table.transpose() + residual, ops.take(table, ops.arange(rows) % 2 - 1)

        self.function = function_of(build, (rows, self.depth), (rows, self.width))

    def check(self, run, all_rows=(1, 2, 13), **options):
        for rows in all_rows:
            rng = np.random.default_rng(rows)
            x, residual = (
                rng.standard_normal((rows, n), np.float32) for n in (self.depth, self.width)
            )
            x[0], x[-1, :16] = 3, 0
            product = self._rounded(x) @ self.weights.T + residual
            expected = product, self.weights[np.arange(rows) % 2 - 1]
            found = run([x, residual], {self.rows: rows}, **options)
            assert_close(found, [y.astype(np.float32) for y in expected], 2e-5)

    def _rounded(self, x):
        rounded, block = x.copy(), packed_block(self.block)
        for start in range(0, self.depth * self.rounds, block):
            part = rounded[:, start : start + block]
            reach = np.maximum(abs(part).max(1, keepdims=True), 1e-30)
            part[...] = np.rint(part * (127 / reach)) * reach / 127
        return rounded
