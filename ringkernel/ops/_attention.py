"""Scaled dot-product attention, on arrays of shape (..., queries or keys, size).

With `causal`, query i sees keys 0 to i. The default `scale` is one over the root of the size.
"""

import math
from typing import Any

from ._op import Op, optional, real
from ._program import FLOAT32, Operand, Program, pieces, row_parts
from ._routines import find

MAX_FLASH_SIZE = 128
MAX_LENGTH = 1 << 30
_OWN_ROWS = 128


def attention(
    q: Any, k: Any, v: Any, out: Any, *, causal: bool = False, scale: float | None = None
) -> Op:
    """A query at a time, with all of its scores on the chip. It suits a few queries."""
    arrays = {"q": q, "k": k, "v": v, "out": out}
    return Op("attention", _plan, arrays, _scale(scale, "attention"), bool(causal))


def flash_attention(
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    *,
    logsumexp: Any = None,
    causal: bool = False,
    scale: float | None = None,
) -> Op:
    """In tiles, for sizes up to 128. `logsumexp`, a float32 a query, is for the backward pass."""
    arrays = {"q": q, "k": k, "v": v, "out": out, "logsumexp": optional(logsumexp)}
    name = "flash_attention"
    return Op(name, _plan_forward, arrays, _scale(scale, name), bool(causal))


def flash_attention_backward(
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    *,
    logsumexp: Any,
    grad_out: Any,
    grad_q: Any,
    grad_k: Any,
    grad_v: Any,
    causal: bool = False,
    scale: float | None = None,
) -> Op:
    """Writes `grad_q`, `grad_k` and `grad_v`. The rest is as `flash_attention` had and left it."""
    arrays = {"q": q, "k": k, "v": v, "out": out, "logsumexp": logsumexp, "grad_out": grad_out}
    arrays |= {"grad_q": grad_q, "grad_k": grad_k, "grad_v": grad_v}
    name = "flash_attention_backward"
    return Op(name, _plan_backward, arrays, _scale(scale, name), bool(causal))


def _scale(scale: float | None, op: str) -> float | None:
    return None if scale is None else real(scale, op, "scale")


def _shape(
    program: Program, q: Operand, k: Operand, v: Operand, out: Operand
) -> tuple[int, int, int, int]:
    """Heads, queries, keys and size."""
    program.check_dtype(q)
    axes = {len(operand.shape) for operand in (q, k, v)}
    program.require(
        len(axes) == 1 and min(axes) >= 2,
        f"`q`, `k` and `v` must have the same number of axes, two or more, not {q}, {k} and {v}",
    )
    (*heads, queries, size), keys = q.shape, k.shape[-2]
    program.check(q.dtype, [*heads, keys, size], k)
    program.check(q.dtype, [*heads, keys, v.shape[-1]], v)
    program.check(q.dtype, [*heads, queries, v.shape[-1]], out)
    program.require(keys and size, f"`k` is {k}, so there is nothing to attend to")
    program.require(max(queries, keys) <= MAX_LENGTH, f"the limit is {MAX_LENGTH:,} in a sequence")
    return math.prod(heads), queries, keys, size


def _factor(scale: float | None, size: int) -> float:
    return size**-0.5 if scale is None else scale


def _plan(
    program: Program,
    q: Operand,
    k: Operand,
    v: Operand,
    out: Operand,
    scale: float | None,
    causal: bool,
) -> None:
    shape = heads, queries, keys, size = _shape(program, q, k, v, out)
    program.writes(out, [q, k, v])
    arguments = q, k, v, out, *shape, v.shape[-1], _factor(scale, size), causal
    seen = min(keys, queries) if causal else keys
    program.run(find("attention", q.dtype), heads * queries, *arguments, workspace=4 * seen)


def _flash_size(program: Program, k: Operand, v: Operand) -> int:
    program.check(k.dtype, k.shape, v)
    size = k.shape[-1]
    program.require(size <= MAX_FLASH_SIZE, f"the last axis is {size}; the limit is 128")
    return 64 if size <= 64 else MAX_FLASH_SIZE


def _plan_forward(
    program: Program,
    q: Operand,
    k: Operand,
    v: Operand,
    out: Operand,
    logsumexp: Operand | None,
    scale: float | None,
    causal: bool,
) -> None:
    shape = heads, queries, _, size = _shape(program, q, k, v, out)
    routine = find("flash_forward", q.dtype, _flash_size(program, k, v))
    program.check(FLOAT32, q.shape[:-1], logsumexp)
    program.writes(out, [q, k, v])
    program.writes(logsumexp, [q, k, v, out])
    arguments = q, k, v, out, logsumexp, *shape, _factor(scale, size), causal
    program.run(routine, heads * pieces(queries, _OWN_ROWS), *arguments)


def _plan_backward(
    program: Program,
    q: Operand,
    k: Operand,
    v: Operand,
    out: Operand,
    logsumexp: Operand,
    grad_out: Operand,
    grad_q: Operand,
    grad_k: Operand,
    grad_v: Operand,
    scale: float | None,
    causal: bool,
) -> None:
    shape = heads, queries, keys, size = _shape(program, q, k, v, out)
    padded, rows = _flash_size(program, k, v), heads * queries
    program.check(FLOAT32, q.shape[:-1], logsumexp)
    program.check(q.dtype, q.shape, grad_out, grad_q)
    program.check(q.dtype, k.shape, grad_k, grad_v)
    others = [q, k, v, out, logsumexp, grad_out]
    for grad in (grad_q, grad_k, grad_v):
        program.writes(grad, others)
        others.append(grad)
    dots = program.scratch(4 * rows)
    program.run(find("flash_dots", q.dtype), row_parts(rows, size), out, grad_out, dots, rows, size)
    for for_keys, first, second in ((False, grad_q, None), (True, grad_k, grad_v)):
        routine = find("flash_backward", q.dtype, padded, for_keys)
        arrays = q, k, v, grad_out, logsumexp, dots, first, second
        arguments = *arrays, *shape, _factor(scale, size), causal
        program.run(routine, heads * pieces(keys if for_keys else queries, _OWN_ROWS), *arguments)
