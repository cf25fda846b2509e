"""The problems of `python -m bench ops`: each op's arrays, and the same work in PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import ringkernel as rk

F, ops = torch.nn.functional, rk.ops


class Problem:
    """`describe` takes the inputs and then the outputs. `by_pytorch` takes the inputs."""

    def __init__(
        self, describe: Callable[..., Any], by_pytorch: Callable[..., Any], *inputs: Any
    ) -> None:
        self.describe, self.inputs = describe, inputs
        self.by_pytorch = {"": functools.partial(by_pytorch, *inputs)}
        results = by_pytorch(*inputs)
        self._expected = [r.clone() for r in (results if type(results) is tuple else [results])]
        self.outputs = [
            torch.zeros_like(r, memory_format=torch.contiguous_format) for r in self._expected
        ]
        self.arrays = [*inputs, *self.outputs]

    def reset(self, outputs: list[Any]) -> None:
        for output in outputs:
            output.zero_()
        torch.cuda.current_stream().synchronize()

    def check(self, outputs: list[Any]) -> None:
        for found, expected in zip(outputs, self._expected, strict=False):
            allowed = (4e-3 if found.dtype == torch.float16 else 1e-4) * expected.abs().max()
            if not (found - expected).abs().max() <= allowed:
                raise AssertionError("an op's result differs from PyTorch's")


def normal(*shape: int, dtype: Any = torch.float32) -> Any:
    return torch.randn(shape, device="cuda", dtype=dtype)


def elementwise(name: str, theirs: Callable[..., Any], count: int, size: int) -> Problem:
    return Problem(getattr(ops, name), theirs, *(normal(size) for _ in range(count)))


def reduction(name: str, theirs: Callable[..., Any], size: int) -> Problem:
    return Problem(getattr(ops, name), theirs, normal(size) + 1)


def by_rows(name: str, size: int, columns: int = 256) -> Problem:
    x, (weight, bias) = normal(size // columns, columns), normal(2, columns)
    if name == "softmax":
        return Problem(ops.softmax, lambda x: torch.softmax(x, -1), x)
    if name == "rms_norm":
        return Problem(
            lambda x, w, out: ops.rms_norm(x, out, weight=w),
            lambda x, w: F.rms_norm(x, (columns,), w, 1e-5),
            *(x, weight),
        )
    return Problem(
        lambda x, w, b, out: ops.layer_norm(x, out, weight=w, bias=b),
        lambda x, w, b: F.layer_norm(x, (columns,), w, b),
        *(x, weight, bias),
    )


def batch_norm(size: int, channels: int = 64, *inner: int) -> Problem:
    x = normal(size).view(-1, channels, *inner)
    return Problem(
        lambda x, m, v, w, b, out: ops.batch_norm(x, out, mean=m, variance=v, weight=w, bias=b),
        F.batch_norm,
        *(x, *normal(4, channels).abs() + 0.5),
    )


def own_moments() -> Problem:
    x = normal(64, 256, 128, 128)
    return Problem(ops.batch_norm, lambda x: F.batch_norm(x, None, None, training=True), x)


def gemv(side: int, trans: str = "N", dtype: Any = torch.float32) -> Problem:
    theirs = torch.mv if trans == "N" else lambda a, x: torch.mv(a.T, x)
    arrays = normal(side, side, dtype=dtype), normal(side, dtype=dtype)
    return Problem(functools.partial(rk.blas.gemv, trans=trans), theirs, *arrays)


def ger(side: int, dtype: Any = torch.float32) -> Problem:
    theirs = torch.zeros(side, side, device="cuda", dtype=dtype).addr_
    return Problem(lambda x, y, a: rk.blas.ger(a, x, y), theirs, *normal(2, side, dtype=dtype))


def gemm(side: int, dtype: Any = torch.float32) -> Problem:
    return Problem(ops.gemm, torch.mm, *normal(2, side, side, dtype=dtype))


def attention(keys: int) -> Problem:
    arrays = normal(1, 1, 1, 64), *normal(2, 1, 1, keys, 64)
    problem = Problem(ops.attention, F.scaled_dot_product_attention, *arrays)
    problem.by_pytorch[" of products"] = functools.partial(
        lambda q, k, v: torch.softmax(torch.addmv(k[:, 0], k, q, beta=0, alpha=1 / 8), 0) @ v,
        *(array.squeeze() for array in arrays),
    )
    problem.by_pytorch[" of products"]()
    return problem


def flash(size: int, *, causal: bool, backward: bool) -> Problem:
    q, k, v, grad = normal(4, 4, 16, 4096, size, dtype=torch.float16)
    theirs = functools.partial(F.scaled_dot_product_attention, is_causal=causal)
    if not backward:
        return Problem(functools.partial(ops.flash_attention, causal=causal), theirs, q, k, v)
    out, options = torch.empty_like(q), {"causal": causal, "logsumexp": normal(4, 16, 4096)}
    with rk.Runtime("cuda") as runtime:
        ops.launch(runtime, ops.flash_attention(q, k, v, out, **options))
    leaves = [tensor.clone().requires_grad_() for tensor in (q, k, v)]
    result = theirs(*leaves)
    return Problem(
        lambda dq, dk, dv: ops.flash_attention_backward(
            q, k, v, out, grad_out=grad, grad_q=dq, grad_k=dk, grad_v=dv, **options
        ),
        lambda: torch.autograd.grad(result, leaves, grad, retain_graph=True),
    )


_part = functools.partial
_BY_SIZE: dict[str, Callable[..., Problem]] = {
    "add": _part(elementwise, "add", torch.add, 2),
    "multiply": _part(elementwise, "multiply", torch.mul, 2),
    "relu": _part(elementwise, "relu", torch.relu, 1),
    "gelu": _part(elementwise, "gelu", F.gelu, 1),
    "sigmoid": _part(elementwise, "sigmoid", torch.sigmoid, 1),
    "sum": _part(reduction, "sum", lambda x: x.sum(-1)),
    "max": _part(reduction, "max", lambda x: x.amax(-1)),
}
_BY_ROWS = {name: _part(by_rows, name) for name in ("softmax", "layer_norm", "rms_norm")}
_HUGE = 1 << 28

# The problem, its first size, and how much that grows at a time.
SMALL: dict[str, tuple[Callable[[int], Problem], int, int]] = {
    **{name: (make, 4096, 4) for name, make in (_BY_SIZE | _BY_ROWS).items()},
    "batch_norm": (batch_norm, 4096, 4),
    "gemv": (gemv, 256, 2),
    "ger": (ger, 64, 2),
    "gemm": (gemm, 64, 2),
    "attention": (attention, 256, 2),
}

# The problem, and the share of PyTorch's speed that it must reach.
LARGE: dict[str, tuple[Callable[[], Problem], float | None]] = {
    **{name: (_part(make, _HUGE), 0.8) for name, make in _BY_SIZE.items()},
    **{
        f"{name}, rows of {columns}": (_part(make, _HUGE, columns), 0.8)
        for name, make in _BY_ROWS.items()
        for columns in (256, 4096)
    },
    "batch_norm": (_part(batch_norm, _HUGE, 256, 128, 128), 0.8),
    "batch_norm, own moments": (own_moments, 0.8),
    "gemv": (_part(gemv, 16384), 0.8),
    "gemv, transposed": (_part(gemv, 16384, "T"), 0.8),
    "gemv, float64": (_part(gemv, 16384, "N", torch.float64), 0.8),
    "gemv, float64, transposed": (_part(gemv, 16384, "T", torch.float64), 0.8),
    "ger": (_part(ger, 16384), 0.8),
    "ger, float64": (_part(ger, 16384, torch.float64), 0.8),
    "gemm, float32": (_part(gemm, 4096), None),
    "gemm, float16": (_part(gemm, 8192, torch.float16), 0.3),
    **{
        f"flash {size}{', causal' * causal}{', backward' * backward}": (
            _part(flash, size, causal=causal, backward=backward),
            0.3,
        )
        for size in (64, 128)
        for backward in (False, True)
        for causal in (False, True)
    },
}
