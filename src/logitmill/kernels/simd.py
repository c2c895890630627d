"""Vectors and pointers for Numba.

Loops written with these are vectorised whatever they contain, prefetches included, and add in
one order on every run. LLVM splits a vector into as many registers as the processor needs.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, overload, register_model

from logitmill.kernels.compiling import ROUTINE_OPTIONS, primitive

type Vector = Any
type Pointer = Any

LANES = 8
_FEATURES = config.CPU_FEATURES or get_host_cpu_features()  # They choose the quickest way, which rounds differently.
HAS_AVX512, MULTIPLIES_PAIRS = "+avx512f" in _FEATURES, "+avx2" in _FEATURES
REGISTER_BYTES = 64 if HAS_AVX512 else 32

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_BITS = ir.VectorType(_I64, LANES)
_MANTISSA_BITS = ir.Constant(_BITS, [52] * LANES)
# The shuffles of a transposition, each of which is one instruction.
_LOW_PAIRS, _HIGH_PAIRS = (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)
_LOW_TWOS, _HIGH_TWOS = (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


_DOUBLES = _VectorType(types.float64, LANES)


def _register_of(pointer_type: Any) -> _VectorType:
    return _VectorType(pointer_type.dtype, REGISTER_BYTES * 8 // pointer_type.dtype.bitwidth)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _broadcast(context: Any, builder: Any, value: Any, given: Any, wanted: _VectorType) -> Any:
    if given == wanted:
        return value
    scalar = context.cast(builder, value, given, wanted.dtype)
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, _I32(0)), [0] * wanted.lanes)


def _vector_at(builder: Any, base: Any, index: Any, element: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(base, [index]), ir.VectorType(element, lanes).as_pointer())


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    vector = vectors[0].type
    suffix = f"v{vector.count}f{64 if vector.element == ir.DoubleType() else 32}"
    signature = ir.FunctionType(vector, [vector] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"{name}.{suffix}"), vectors)


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """Type and lower an operation on vectors, or on scalars that stand for one in every lane."""
    result = next((operand for operand in operands if isinstance(operand, _VectorType)), _DOUBLES)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, value, given, result) for value, given in pairs))

    return result(*operands), lower


def _define_operator(operation: Any, instruction: str) -> None:
    @primitive
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise(lambda builder, x, y: getattr(builder, instruction)(x, y), a, b)

    def choose(a: Any, b: Any) -> Any:
        return implementation if isinstance(a, _VectorType) or isinstance(b, _VectorType) else None

    def implementation(a: Any, b: Any) -> Any:
        return apply(a, b)

    overload(operation, jit_options={"forceinline": True, **ROUTINE_OPTIONS})(choose)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@primitive
def splat(_: Any, value: Any) -> Any:
    return _lanewise(lambda builder, x: x, value)


@primitive
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _lanewise(lambda builder, *xs: _call(builder, "llvm.fmuladd", *xs), a, b, c)


@primitive
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, x: _call(builder, "llvm.sqrt", x), a)


@primitive
def minus_abs(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, x: builder.fneg(_call(builder, "llvm.fabs", x)), a)


@primitive
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a < b. NaN is less than nothing."""
    return _lanewise(lambda to, x, y, p, q: to.select(to.fcmp_ordered("<", x, y), p, q), a, b, then, otherwise)


@primitive
def if_equal(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return _lanewise(lambda to, x, y, p, q: to.select(to.fcmp_ordered("==", x, y), p, q), a, b, then, otherwise)


@primitive
def low_bits_to_exponent(_: Any, a: Any) -> Any:
    """The power of two whose biased exponent is in the lowest bits of `a`."""
    return _lanewise(lambda to, x: to.bitcast(to.shl(to.bitcast(x, _BITS), _MANTISSA_BITS), x.type), a)


@primitive
def biased_exponent(_: Any, a: Any) -> Any:
    """1023 + floor(log2(a)), for positive a."""

    def emit(builder: Any, x: Any) -> Any:
        exponent = builder.lshr(builder.bitcast(x, _BITS), _MANTISSA_BITS)
        return builder.sitofp(builder.trunc(exponent, ir.VectorType(_I32, LANES)), x.type)

    return _lanewise(emit, a)


def _across(emit: Callable[..., Any], vector: Any) -> Any:
    """Type and lower the reduction of a vector's lanes to one float64, half against half."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (rest,) = values
        while (half := rest.type.count // 2) >= 1:
            low, high = list(range(half)), list(range(half, 2 * half))
            rest = emit(builder, _shuffle(builder, rest, low), _shuffle(builder, rest, high))
        return context.cast(builder, builder.extract_element(rest, _I32(0)), vector.dtype, types.float64)

    return types.float64(vector), lower


@primitive
def total(_: Any, vector: Any) -> Any:
    return _across(lambda to, x, y: to.fadd(x, y), vector)


@primitive
def least(_: Any, vector: Any) -> Any:
    return _across(lambda to, x, y: to.select(to.fcmp_ordered("<", x, y), x, y), vector)


@primitive
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    result = types.CPointer(dtype.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64, dtype), lower


@primitive
def row(_: Any, array: Any, index: Any) -> Any:
    """A pointer to the first value of `array[index]`."""
    result = types.CPointer(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = context.make_array(array)(context, builder, values[0])
        skipped = builder.mul(values[1], builder.extract_value(fields.strides, 0))
        return cgutils.pointer_add(builder, fields.data, skipped, context.get_value_type(result))

    return result(array, types.int64), lower


@primitive
def address_of(_: Any, base: Any) -> Any:
    return types.int64(base), lambda context, builder, signature, values: builder.ptrtoint(values[0], _I64)


@primitive
def size_of(_: Any, base: Any) -> Any:
    """The bytes of one value. Unlike an array's `itemsize`, the compiler knows it."""
    return types.int64(base), lambda context, builder, signature, values: _I64(base.dtype.bitwidth // 8)


@primitive
def load(_: Any, base: Any, index: Any) -> Any:
    """base[index : index + LANES] as float64, from floats or integers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _vector_at(builder, values[0], values[1], context.get_value_type(base.dtype), LANES)
        stored = builder.load(place, align=1)
        if base.dtype == types.float64:
            return stored
        widen = (
            builder.fpext if base.dtype == types.float32 else builder.sitofp if base.dtype.signed else builder.uitofp
        )
        return widen(stored, context.get_value_type(_DOUBLES))

    return _DOUBLES(base, types.int64), lower


@primitive
def load_word(_: Any, base: Any, index: Any) -> Any:
    """The eight bytes from base[index] on."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(builder.gep(values[0], [values[1]]), _I64.as_pointer()), align=1)

    return types.int64(base, types.int64), lower


def _gathered(context: Any, builder: Any, base: Any, start: Any, places: Iterable[Any]) -> Any:
    """A vector of base[place] for each place."""
    vector = ir.Constant(context.get_value_type(_DOUBLES), ir.Undefined)
    for lane, place in enumerate(places):
        stored = builder.load(builder.gep(start, [place]))
        vector = builder.insert_element(vector, context.cast(builder, stored, base.dtype, types.float64), _I32(lane))
    return vector


@primitive
def load_every(_: Any, base: Any, index: Any, step: Any) -> Any:
    """base[index * step], base[(index + 1) * step] and so on, as float64."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, first, stride = values
        places = (builder.mul(builder.add(first, _I64(lane)), stride) for lane in range(LANES))
        return _gathered(context, builder, base, start, places)

    return _DOUBLES(base, types.int64, types.int64), lower


@primitive
def load_at(_: Any, base: Any, codes: Any, index: Any) -> Any:
    """base[codes[index]], base[codes[index + 1]] and so on, as float64. No code may be negative."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, given, first = values
        own = (builder.load(builder.gep(given, [builder.add(first, _I64(lane))])) for lane in range(LANES))
        return _gathered(context, builder, base, start, (builder.zext(code, _I64) for code in own))

    return _DOUBLES(base, codes, types.int64), lower


@primitive
def load_four(_: Any, base: Any, index: Any, step: Any) -> Any:
    """`load_every` from base, base + 1, base + 2 and base + 3, by transposing short rows of floats."""
    result = types.UniTuple(_DOUBLES, 4)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (start, first, stride), element = values, context.get_value_type(base.dtype)
        places = (builder.mul(builder.add(first, _I64(lane)), stride) for lane in range(LANES))
        rows = [builder.load(_vector_at(builder, start, place, element, 4), align=1) for place in places]

        def mix(a: Any, b: Any, *lanes: int) -> Any:
            return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))

        a, b, c, d = (mix(rows[k], rows[k + 4], *range(8)) for k in range(4))
        halves = [(mix(a, b, *lanes), mix(c, d, *lanes)) for lanes in (_LOW_PAIRS, _HIGH_PAIRS)]
        columns = [mix(*half, *lanes) for half in halves for lanes in (_LOW_TWOS, _HIGH_TWOS)]
        if base.dtype == types.float32:
            columns = [builder.fpext(column, context.get_value_type(_DOUBLES)) for column in columns]
        return context.make_tuple(builder, result, columns)

    return result(base, types.int64, types.int64), lower


@primitive
def store(_: Any, base: Any, index: Any, vector: Any) -> Any:
    """base[index : index + LANES] = vector, rounded if the place holds float32."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        element = context.get_value_type(base.dtype)
        stored = values[2]
        if base.dtype == types.float32:
            stored = builder.fptrunc(stored, ir.VectorType(element, LANES))
        builder.store(stored, _vector_at(builder, values[0], values[1], element, LANES), align=1)

    return types.void(base, types.int64, vector), lower


@primitive
def load_register(_: Any, base: Any, index: Any) -> Any:
    """One register of values, in their own precision."""
    result = _register_of(base)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _vector_at(builder, values[0], values[1], context.get_value_type(base.dtype), result.lanes)
        return builder.load(place, align=1)

    return result(base, types.int64), lower


@primitive
def store_register(_: Any, base: Any, index: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = _vector_at(builder, values[0], values[1], context.get_value_type(base.dtype), vector.lanes)
        builder.store(values[2], place, align=1)

    return types.void(base, types.int64, _register_of(base)), lower


@primitive
def low_halves(_: Any, a: Any, b: Any) -> Any:
    """From two registers of float32, one of int32 whose lanes hold the lowest 16 bits of each."""
    result = _VectorType(types.int32, a.lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = context.get_value_type(result)
        low, high = (builder.bitcast(value, words) for value in values)
        mask, shift = (ir.Constant(words, [constant] * a.lanes) for constant in (0xFFFF, 16))
        return builder.or_(builder.and_(low, mask), builder.shl(high, shift))

    return result(a, b), lower


def _evens_and_odds(builder: Any, a: Any, b: Any, lanes: int) -> list[Any]:
    halves = (ir.Constant(ir.VectorType(_I32, lanes), list(range(k, 2 * lanes, 2))) for k in (0, 1))
    return [builder.shuffle_vector(a, b, half) for half in halves]


def _multiply_add(builder: Any, a: Any, b: Any, so_far: Any) -> Any:
    """A lane of int32 stands for two int16, and gets both of their products. x86 has one instruction for that."""
    if a.type.element != _I32:
        return _call(builder, "llvm.fmuladd", a, b, so_far)
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * a.type.count) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(each, narrow), wide) for each in (a, b)))
    return builder.add(builder.add(*_evens_and_odds(builder, products, products, a.type.count)), so_far)


def _totals(builder: Any, vectors: list[Any]) -> list[Any]:
    """Each vector's total, packed into lanes in the same order. Reduced together, they share their shuffles."""
    lanes, add = vectors[0].type.count, builder.add if vectors[0].type.element == _I32 else builder.fadd
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [add(*_evens_and_odds(builder, a, b, lanes)) for a, b in pairs]
    return vectors


def dot_products(pairs: list[tuple[int, int]]) -> Callable[..., Any]:
    """An operation that puts left[i : i + count] . right[j : j + count] in `out`, for each (i, j), in one loop.

    All sums stay in registers. `count` is in whole registers, and so is what is written.
    """

    @primitive
    def multiply(_: Any, left: Any, right: Any, count: Any, out: Any) -> Any:
        register = _register_of(left)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            element, zero = context.get_value_type(left.dtype), context.get_constant_null(register)
            sums = [cgutils.alloca_once_value(builder, zero) for _ in pairs]
            with cgutils.for_range_slice(builder, _I64(0), values[2], _I64(register.lanes)) as (index, _):

                @functools.cache
                def loaded(side: int, start: int) -> Any:
                    place = _vector_at(builder, values[side], builder.add(index, _I64(start)), element, register.lanes)
                    return builder.load(place, align=1)

                for (i, j), place in zip(pairs, sums, strict=True):
                    operands = loaded(0, i), loaded(1, j), builder.load(place)
                    builder.store(_multiply_add(builder, *operands), place)
            for k, vector in enumerate(_totals(builder, [builder.load(place) for place in sums])):
                place = _vector_at(builder, values[3], _I64(k * register.lanes), element, register.lanes)
                builder.store(vector, place, align=1)

        return types.void(left, right, types.int64, out), lower

    return multiply


@primitive
def add_pair(_: Any, base: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to base[index] and base[index + 1] with one instruction."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = _vector_at(builder, values[0], values[1], ir.DoubleType(), 2)
        pair = ir.Constant(ir.VectorType(ir.DoubleType(), 2), ir.Undefined)
        pair = builder.insert_element(builder.insert_element(pair, values[2], _I32(0)), values[3], _I32(1))
        builder.store(builder.fadd(builder.load(place, align=8), pair), place, align=8)

    return types.void(base, types.int64, types.float64, types.float64), lower


def _prefetching(base: Any, locality: int) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t)
        hint = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        builder.call(function, [place, _I32(0), _I32(locality), _I32(1)])

    return types.void(base, types.int64), lower


@primitive
def prefetch(_: Any, base: Any, index: Any) -> Any:
    """Start to bring base[index] into the second-level cache. An address past the end is harmless."""
    return _prefetching(base, 2)


@primitive
def prefetch_near(_: Any, base: Any, index: Any) -> Any:
    """Likewise, into the first-level cache."""
    return _prefetching(base, 3)
