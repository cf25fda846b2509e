"""Reductions, softmax and norms, of float32 or float16."""

import math
from typing import Any

from ._op import Op, optional, real
from ._program import FLOAT32, Argument, Operand, Program, pieces, row_parts
from ._routines import THREADS, find

MAX_ROW = 1 << 31
_SPLIT = 1 << 15  # A longer row is reduced in two steps.


def sum(x: Any, out: Any = None) -> Op:
    """Along the last axis into `out`, which is float32. Without it, all of `x` into the reply."""
    return Op("sum", _plan_reduction, {"x": x, "out": optional(out)}, "sum_t")


def max(x: Any, out: Any = None) -> Op:
    """As `sum`. A NaN wins, and an empty row is refused."""
    return Op("max", _plan_reduction, {"x": x, "out": optional(out)}, "max_t")


def softmax(x: Any, out: Any) -> Op:
    """Along the last axis."""
    return Op("softmax", _plan_softmax, {"x": x, "out": out})


def layer_norm(x: Any, out: Any, *, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Op:
    """Along the last axis."""
    arrays = {"x": x, "weight": optional(weight), "bias": optional(bias), "out": out}
    return Op("layer_norm", _plan_norm, arrays, real(eps, "layer_norm", "eps"), True)


def rms_norm(x: Any, out: Any, *, weight: Any = None, eps: float = 1e-5) -> Op:
    """Along the last axis."""
    arrays = {"x": x, "weight": optional(weight), "bias": optional(None), "out": out}
    return Op("rms_norm", _plan_norm, arrays, real(eps, "rms_norm", "eps"), False)


def batch_norm(
    x: Any,
    out: Any,
    *,
    mean: Any = None,
    variance: Any = None,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Op:
    """For each channel, which is axis 1. Without `mean` and `variance` it takes the batch's own.

    The four arrays with an element for each channel are float32.
    """
    given = {"mean": mean, "variance": variance, "weight": weight, "bias": bias}
    arrays = {"x": x, **{name: optional(array) for name, array in given.items()}, "out": out}
    return Op("batch_norm", _plan_batch_norm, arrays, real(eps, "batch_norm", "eps"))


def _rows_of(program: Program, x: Operand) -> tuple[int, int]:
    program.check_dtype(x)
    program.require(x.shape, "`x` must have at least one axis")
    return math.prod(x.shape[:-1]), x.shape[-1]


def _whole_rows_of(program: Program, x: Operand) -> tuple[int, int]:
    rows, columns = _rows_of(program, x)
    program.require(columns <= MAX_ROW, f"`x` is {x}; the limit for a row is {MAX_ROW:,}")
    return rows, columns


def _check_eps(program: Program, eps: float) -> None:
    program.require(eps >= 0, f"`eps` must be zero or more, not {eps}")


def _plan_reduction(program: Program, x: Operand, out: Operand | None, operation: str) -> None:
    program.check_dtype(x)
    rows, columns = _rows_of(program, x) if out else (1, x.size)
    program.require(columns or operation == "sum_t", f"`x` is {x}, so there is no maximum")
    program.check(FLOAT32, x.shape[:-1], out)
    program.writes(out, [x])
    source: Argument = x
    dtype = x.dtype
    while (splits := pieces(columns, _SPLIT)) > 1 and rows:
        partial = program.scratch(4 * rows * splits)
        routine = find("reduce", dtype, operation)
        program.run(routine, rows * splits, source, partial, rows, columns, splits)
        source, dtype, columns = partial, FLOAT32, splits
    routine, parts = find("reduce", dtype, operation), row_parts(rows, columns)
    program.run(routine, parts, source, out, rows, columns, 1, has_total=out is None)


def _plan_softmax(program: Program, x: Operand, out: Operand) -> None:
    rows, columns = _whole_rows_of(program, x)
    program.check(x.dtype, x.shape, out)
    program.writes(out, or_over=[x])
    if x.size:
        program.run(find("softmax", x.dtype), row_parts(rows, columns), x, out, rows, columns)


def _plan_norm(
    program: Program,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    out: Operand,
    eps: float,
    centred: bool,
) -> None:
    rows, columns = _whole_rows_of(program, x)
    _check_eps(program, eps)
    program.check(x.dtype, x.shape, out)
    program.check(x.dtype, [columns], weight, bias)
    program.writes(out, [weight, bias], or_over=[x])
    if x.size:
        routine, parts = find("norm", x.dtype, centred), row_parts(rows, columns)
        program.run(routine, parts, x, weight, bias, out, rows, columns, eps)


def _plan_batch_norm(
    program: Program,
    x: Operand,
    mean: Operand | None,
    variance: Operand | None,
    weight: Operand | None,
    bias: Operand | None,
    out: Operand,
    eps: float,
) -> None:
    program.check_dtype(x)
    _check_eps(program, eps)
    program.require(len(x.shape) >= 2, f"`x` must have a batch and channels, not {x}")
    program.require(bool(mean) == bool(variance), "give both `mean` and `variance`, or neither")
    shape = batch, channels, inner = *x.shape[:2], math.prod(x.shape[2:])
    program.check(x.dtype, x.shape, out)
    program.check(FLOAT32, [channels], mean, variance, weight, bias)
    program.writes(out, [mean, variance, weight, bias], or_over=[x])
    if not x.size:
        return
    moments: list[Argument] = [mean, variance]
    if not mean:
        moments = [program.scratch(4 * channels), program.scratch(4 * channels)]
        parts = pieces(channels, 32) if inner == 1 else channels
        program.run(find("channel_moments", x.dtype), parts, x, *moments, batch, channels, inner)
    parts = pieces(x.size, 16 * THREADS)
    program.run(find("batch_norm", x.dtype), parts, x, *moments, weight, bias, out, *shape, eps)
