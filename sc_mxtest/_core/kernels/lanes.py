"""Arithmetic on a `Vector`, lane by lane, so that sixteen small problems are solved as one.

A number stands for itself in every lane, and a comparison gives 1 or 0.
"""

import math
import operator
from collections.abc import Callable
from itertools import product
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from .compiler import inline
from .simd import LLVM_VECTOR, SIMD_WIDTH, Vector, repeated, total

Lanes = Any  # A `Vector` that takes part in arithmetic, which mypy cannot follow.
_SCALARS = types.Number, types.Boolean


def _define(function: Callable[..., Any], arity: int, build: Callable[..., Any]) -> None:
    def result(*operands: Any) -> Vector | None:
        is_known = all(isinstance(operand, (Vector, *_SCALARS)) for operand in operands)
        return Vector() if is_known and Vector() in operands else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if kind == Vector()
            else repeated(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return build(builder, *vectors)

    # numba reads the number of operands from the signature.
    typers = lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c)
    type_callable(function)(lambda _: typers[arity - 1])
    for kinds in product((Vector, *_SCALARS), repeat=arity):
        if Vector in kinds:
            lower_builtin(function, *kinds)(generate)


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b)


def _intrinsic(name: str) -> Callable[..., Any]:
    def build(builder: Any, a: Any) -> Any:
        kind = cgutils.ir.FunctionType(LLVM_VECTOR, [LLVM_VECTOR])
        full_name = f"llvm.{name}.v{SIMD_WIDTH}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [a])

    return build


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(sign, a, b), LLVM_VECTOR)


def _extreme(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


def _select(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("!=", condition, LLVM_VECTOR(None)), a, b)


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where `condition` is not 0. For use in kernels only."""
    raise NotImplementedError


@inline
def any_lane(values: Any) -> bool:
    """Whether some of these `values`, none of them negative, is not 0."""
    return total(values) != 0


for _name, _code in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _define(getattr(operator, _name), 2, _instruction(_code))
    _define(getattr(operator, f"i{_name}"), 2, _instruction(_code))
for _name, _code in ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="):
    _define(getattr(operator, _name), 2, _comparison(_code))
_define(min, 2, _extreme("<"))
_define(max, 2, _extreme(">"))
_define(abs, 1, _intrinsic("fabs"))
_define(math.sqrt, 1, _intrinsic("sqrt"))
_define(where, 3, _select)
