"""Activations, and other functions of single elements. A NaN passes as it does in PyTorch."""

import math

from ..graph import (
    BOOL,
    Node,
    Operand,
    add,
    apply,
    broadcast_shapes,
    broadcast_to,
    cast,
    divide,
    full,
    known,
    multiply,
    subtract,
    where,
)


def both(a: Node, b: Node) -> Node:
    return apply("bitwise_and", a, b)


def either(a: Node, b: Node) -> Node:
    return apply("bitwise_or", a, b)


def square(x: Node) -> Node:
    return multiply(x, x)


def scaled(x: Node, factor: float) -> Node:
    """`x * factor`, which is no work if that is one."""
    return x if factor == 1 else multiply(x, factor)


def affine(x: Node, weight: Node | None, bias: Node | None) -> Node:
    """`x * weight + bias`, with whichever are given."""
    x = x if weight is None else multiply(x, weight)
    return x if bias is None else add(x, bias)


def isnan(x: Node) -> Node:
    return apply("not_equal", x, x) if x.dtype.kind == "f" else full(x.shape, False, BOOL)


def isinf(x: Node) -> Node:
    if x.dtype.kind != "f":
        return full(x.shape, False, BOOL)
    return apply("equal", apply("absolute", x), math.inf)


def isfinite(x: Node) -> Node:
    if x.dtype.kind != "f":
        return full(x.shape, True, BOOL)
    return apply("less", apply("absolute", x), math.inf)


def clip(x: Node, low: Operand | None = None, high: Operand | None = None) -> Node:
    """`high` wins where the bounds cross."""
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


def sign(x: Node, *, keeps_nan: bool = False) -> Node:
    """Of a NaN it is zero in PyTorch, and NaN in NumPy and ONNX."""
    if x.dtype.kind in "bu":
        return cast(apply("not_equal", x, 0), x.dtype)
    signs = subtract(cast(apply("less", 0, x), x.dtype), cast(apply("less", x, 0), x.dtype))
    return where(isnan(x), x, signs) if keeps_nan and x.dtype.kind == "f" else signs


def power(x: Node, exponent: Operand) -> Node:
    """With products and roots for the common constant exponents."""
    if isinstance(exponent, Node):
        value = known(exponent) if exponent.size == 1 and exponent.dtype == x.dtype else None
        if value is None:
            return apply("power", x, exponent)
        x, exponent = broadcast_to(x, broadcast_shapes(x.shape, exponent.shape)), value.item()
    assert not isinstance(exponent, Node)
    if exponent == 0:
        return full(x.shape, 1, x.dtype)
    if exponent in (1, 2, 3, 4):
        return square(square(x)) if exponent == 4 else _product_of_copies(x, int(exponent))
    if x.dtype.kind == "f" and exponent in (0.5, -0.5):
        return apply("sqrt" if exponent > 0 else "rsqrt", x)
    if x.dtype.kind == "f" and exponent in (-1, -2):
        return divide(1, _product_of_copies(x, -int(exponent)))
    return apply("power", x, exponent)


def _product_of_copies(x: Node, count: int) -> Node:
    return x if count == 1 else multiply(_product_of_copies(x, count - 1), x)


def truncated_divide(a: Operand, b: Operand) -> Node:
    """The quotient, rounded toward zero."""
    rest = apply("fmod", a, b)
    if rest.dtype.kind == "f":
        return apply("trunc", divide(a, b))
    return apply("floor_divide", subtract(a, rest), b)


def logaddexp(a: Node, b: Node) -> Node:
    # Equal infinities have no difference.
    gap = where(apply("equal", a, b), 0, apply("absolute", subtract(a, b)))
    return add(apply("maximum", a, b), apply("log1p", apply("exp", apply("negative", gap))))


def relu(x: Node) -> Node:
    return apply("maximum", x, 0)


def leaky_relu(x: Node, slope: Operand = 0.01) -> Node:
    """PReLU too, with a slope that broadcasts."""
    return where(apply("less", 0, x), x, multiply(x, slope))


def elu(x: Node, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Node:
    below = scaled(apply("expm1", scaled(x, input_scale)), alpha * scale)
    return where(apply("less", 0, x), scaled(x, scale), below)


def selu(x: Node, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Node:
    return elu(x, alpha, scale)


def celu(x: Node, alpha: float = 1.0) -> Node:
    return elu(x, alpha, 1.0, 1 / alpha)


def gelu(x: Node, *, approximate: bool = False) -> Node:
    """`approximate` is the form with tanh."""
    if approximate:
        root = math.sqrt(2 / math.pi)
        curve = apply("tanh", multiply(x, add(multiply(square(x), 0.044715 * root), root)))
    else:
        curve = apply("erf", multiply(x, math.sqrt(0.5)))
    return multiply(multiply(x, 0.5), add(curve, 1))


def silu(x: Node) -> Node:
    return multiply(x, apply("sigmoid", x))


def softplus(x: Node, beta: float = 1.0, threshold: float = 20.0) -> Node:
    """It is `x` where `beta * x` is above the threshold."""
    steep = scaled(x, beta)
    curve = add(relu(steep), _log_of_one_plus_tail(steep))
    return where(apply("less", threshold, steep), x, scaled(curve, 1 / beta))


def log_sigmoid(x: Node) -> Node:
    return subtract(apply("minimum", x, 0), _log_of_one_plus_tail(x))


def _log_of_one_plus_tail(x: Node) -> Node:
    return apply("log1p", apply("exp", apply("negative", apply("absolute", x))))


def mish(x: Node) -> Node:
    return multiply(x, apply("tanh", apply("log1p", apply("exp", x))))


def hardsigmoid(x: Node, alpha: float = 1 / 6, beta: float = 0.5) -> Node:
    return clip(add(multiply(x, alpha), beta), 0, 1)


def hardswish(x: Node) -> Node:
    return multiply(x, hardsigmoid(x))
