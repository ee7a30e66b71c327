"""A tile: 64 floats that compiled code holds in vector registers and treats as one number.

The networks are too narrow for Numba's loop vectoriser, whose set-up would outweigh the loop.
LLVM maps a tile onto whatever vectors the CPU has. Tiles live in the rows of C-ordered float32
arrays of shape (count, LANES), and support `+`, `-`, `*`, `/` and `scalar * tile`.

A strip is the same at a width that depends on the CPU: six of them fit in its registers.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core.cgutils import alloca_once_value, get_or_insert_function
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from aso_ray.kernels.compiled import inlined

LANES = 64
STRIP = LANES if binding.get_host_cpu_features().get("avx512f") else LANES // 4
CACHE_LINE = 64
Tiles = NDArray[np.float32]
Tile = Any

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_VECTOR, None)
OCTET = 8
_OCTET = ir.VectorType(ir.DoubleType(), OCTET)


def aligned_zeros(shape: tuple[int, ...], kind: type = np.float64) -> np.ndarray:
    """They start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    padded: np.ndarray = np.zeros(size + CACHE_LINE, kind)
    start = -padded.ctypes.data % CACHE_LINE // padded.itemsize
    return padded[start : start + size].reshape(shape)


def zero_tiles(*shape: int) -> Tiles:
    return aligned_zeros((*shape, LANES), np.float32)


@inlined
def tiles_for(units: int) -> int:
    return -(-units // LANES)


class _TileType(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(f"Tile{lanes}")
        self.lanes = lanes

    @property
    def vector(self) -> Any:
        return ir.VectorType(ir.FloatType(), self.lanes)


class _LanesType(types.SimpleIteratorType):
    """Points to a mask of the lanes that are still to come."""


_TILE, _STRIP = _TileType(LANES), _TileType(STRIP)
_LANES, _MASK = _LanesType("Lanes", types.int64), ir.IntType(LANES)
_FLOATS = types.Array(types.float32, 1, "A")
_TILES = types.Array(types.float32, 2, "C")
_DOUBLES = types.Array(types.float64, 1, "C")
register_model(_TileType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))
register_model(_LanesType)(partial(models.PrimitiveModel, be_type=_MASK.as_pointer()))


def _instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *arguments)` into a function that compiled code can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            operands = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            result = emit(builder, *operands)
            return context.get_dummy_value() if signature.return_type == types.none else result

        typers = {
            1: lambda context, a: (signature, lower),
            2: lambda context, a, b: (signature, lower),
            3: lambda context, a, b, c: (signature, lower),
            4: lambda context, a, b, c, d: (signature, lower),
        }
        return intrinsic(typers[len(signature.args)])

    return define


def _address(builder: Any, data: Any, row: Any, vector: Any = _VECTOR) -> Any:
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])


def _spread(builder: Any, scalar: Any, vector: Any = _VECTOR) -> Any:
    first = builder.insert_element(ir.Constant(vector, None), scalar, ir.IntType(32)(0))
    lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None)
    return builder.shuffle_vector(first, first, lane_zero)


@_instruction(_TILE(_TILES, types.intp))
def load(builder: Any, data: Any, row: Any) -> Any:
    return builder.load(_address(builder, data, row), align=4)


@_instruction(types.none(_TILES, types.intp, _TILE))
def store(builder: Any, data: Any, row: Any, tile: Any) -> None:
    builder.store(tile, _address(builder, data, row), align=4)


@_instruction(_TILE(types.float32))
def filled(builder: Any, scalar: Any) -> Any:
    return _spread(builder, scalar)


@_instruction(_STRIP(_FLOATS))
def load_strip(builder: Any, data: Any) -> Any:
    """The first floats of an array, which must be neighbours in memory."""
    return builder.load(builder.bitcast(data, _STRIP.vector.as_pointer()), align=4)


@_instruction(types.none(_FLOATS, _STRIP))
def store_strip(builder: Any, data: Any, strip: Any) -> None:
    builder.store(strip, builder.bitcast(data, _STRIP.vector.as_pointer()), align=4)


@_instruction(_STRIP(types.float32))
def filled_strip(builder: Any, scalar: Any) -> Any:
    return _spread(builder, scalar, _STRIP.vector)


@_instruction(_TILE(_TILE, _TILE))
def where_positive(builder: Any, gate: Any, tile: Any) -> Any:
    """`tile` in the lanes where `gate` is positive or NaN, and zero in the others."""
    return builder.select(builder.fcmp_unordered(">", gate, _ZEROS), tile, _ZEROS)


@_instruction(_TILE(_TILE, _TILE))
def smaller(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", one, other), one, other)


@_instruction(_TILE(_TILE))
def square_root(builder: Any, tile: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    root = get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32")
    return builder.call(root, [tile])


@_instruction(types.float32(_TILE))
def lane_sum(builder: Any, tile: Any) -> Any:
    kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
    reduce = get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
    return builder.call(reduce, [ir.FloatType()(-0.0), tile], fastmath=("reassoc",))


@_instruction(_LANES(_TILE))
def nonzero_lanes(builder: Any, tile: Any) -> Any:
    """An iterator for a `for` loop. It cannot be returned, since it lives on the stack."""
    mask = builder.bitcast(builder.fcmp_unordered("!=", tile, _ZEROS), _MASK)
    return alloca_once_value(builder, mask)


@lower_builtin("iternext", _LanesType)
@iternext_impl(RefType.UNTRACKED)
def _next_lane(context: Any, builder: Any, _: Any, arguments: Any, result: Any) -> None:
    mask = builder.load(arguments[0])
    result.set_valid(builder.icmp_unsigned("!=", mask, _MASK(0)))
    result.yield_(builder.cttz(mask, ir.IntType(1)(1)))
    builder.store(builder.and_(mask, builder.sub(mask, _MASK(1))), arguments[0])


@_instruction(types.none(_DOUBLES, types.intp, types.float64, _DOUBLES))
def add_octet(builder: Any, target: Any, octet: Any, factor: Any, source: Any) -> None:
    """target += factor·source, for the `octet`-th eight doubles of each."""
    here, there = (_address(builder, data, octet, _OCTET) for data in (target, source))
    change = builder.fmul(_spread(builder, factor, _OCTET), builder.load(there, align=8))
    builder.store(builder.fadd(builder.load(here, align=8), change), here, align=8)


@_instruction(types.none(types.uintp))
def prefetch(builder: Any, address: Any) -> None:
    """Start to read a cache line, without waiting for it."""
    pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
    fetch = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    read, keep_close, data = number(0), number(3), number(1)
    builder.call(fetch, [builder.inttoptr(address, pointer), read, keep_close, data])


@inlined
def add_to(tiles: Tiles, row: int, change: Tile) -> None:
    store(tiles, row, load(tiles, row) + change)


@inlined
def fill_tiles(tiles: Tiles, count: int, value: float) -> None:
    for row in range(count):
        store(tiles, row, filled(value))


@inlined
def prefetch_tile(tiles: Tiles, row: int) -> None:
    for offset in range(0, LANES * tiles.itemsize, CACHE_LINE):
        prefetch(tiles.ctypes.data + np.uintp(row * LANES * tiles.itemsize + offset))


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    @type_callable(operation)
    def result_type(context: Any) -> Any:
        return lambda left, right: right if isinstance(right, _TileType) else None

    @lower_builtin(operation, _TileType, _TileType)
    @lower_builtin(operation, types.Float, _TileType)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        if not isinstance(signature.args[0], _TileType):
            scalar = context.cast(builder, left, signature.args[0], types.float32)
            left = _spread(builder, scalar, right.type)
        return getattr(builder, instruction)(left, right, flags=("contract",))


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
