"""Random code that makes views and copies, indexes them in every way, and writes through them."""

import numpy as np
from tracing import in_numpy

_TYPES = ["f4", "f8", "i8", "i2", "u1", "c8", "?"]
_OF_ONE = [
    *(
        "{}.T",
        "{}.ravel()",
        "{}.reshape(-1)",
        "{}.reshape(2, -1)",
        "{}.reshape(-1, 3)",
        "{}.copy()",
    ),
    *("{}.real", "{}.imag", "np.flip({})", "{}.swapaxes(0, -1)", "{}.squeeze()", "{}.diagonal()"),
    *("{} * 2", "-{}", "{}.astype('f8')", "{}.astype('f4', copy=False)", "np.array({})"),
    *("np.ascontiguousarray({})", "np.zeros_like({})", "{}.sum(0)", "{}.cumsum(-1)", "{}.conj()"),
    *("np.roll({}, i, 0)", "{}.ravel('F')", "np.tile({}, 2)", "{}.clip(1, 5)", "{}.mean(-1)"),
]
_OF_TWO = [
    "{} + {}",
    "np.where({} != 0, {}, 1)",
    "np.concatenate([{}, {}])",
    "np.stack([{}, {}], -1)",
]


def random_inputs(random):
    inputs = {"i": int(random.integers(3)), "j": int(random.integers(-3, 1))}
    inputs |= {"n": np.int32(random.integers(2)), "p": random.integers(-2, 2, 3)}
    inputs["e"] = random.integers(0, 2, (2, 1)).astype("u1")
    for name in "abc":
        shape = random.choice([1, 2, 3, 3, 4, 6], random.integers(1, 4)).tolist()
        shape[-1] *= 1 + 700 * (random.random() < 0.05)
        values = random.integers(0, 9, shape) + 1j * random.integers(0, 9, shape)
        dtype = np.dtype(random.choice(_TYPES))
        inputs[name] = (values if dtype.kind == "c" else values.real).astype(dtype)
    return inputs


def _index(random, name, shape):
    items = []
    for axis, length in enumerate(shape[: random.integers(1, 4)]):
        start, stop = random.integers(-length - 1, length + 2, 2)
        mask = f"np.arange({length}) % 3 != i"
        choices = [
            ":",
            ":",
            "::-1",
            "::2",
            f"{start}:",
            f":{stop}",
            f"{start}:{stop}:-2",
            "0",
            "-1",
        ]
        choices += ["i", "j", "n", "p", "e", "[0, -1, 0]", "None, :", "n : n + 1", ":i", "j:", mask]
        choices += [f"i % {length - 1} : i % {length - 1} + 2"] * (length > 1)
        items.append(random.choice([*choices, "..."] if axis else [*choices, f"{name} != 2"]))
    return f"{name}[{', '.join(items) or '...'}]"


def _statement(random, values, new):
    a, b = random.choice(list(values), 2)
    target, source = (_index(random, name, np.shape(values[name])) for name in (a, b))
    value = random.choice([source, source, b, "7", "i", f"{target} * 2", f"{b}.sum()"])
    choices = [f"{new} = {target}", f"{new} = {random.choice(_OF_ONE).format(a)}"] * 3
    choices += [f"{new} = {random.choice(_OF_TWO).format(a, b)}", f"{a} += {value}"]
    return random.choice([*choices, *[f"{target} = {value}", f"{target} += {value}"] * 3])


def random_code(random, inputs, length, is_accepted):
    """Statements that NumPy can run, and then all of the arrays."""
    lines, names = [], list("abc")
    values = {name: inputs[name] for name in names}
    for _ in range(length):
        line = _statement(random, values, new := f"r{len(lines)}")
        after = [*names, new] if line.startswith(f"{new} =") else names
        code = "; ".join([*lines, line, ", ".join(after)])
        try:
            found = in_numpy(code, inputs)[0]
        except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError):
            continue
        if is_accepted(code):
            lines, names, values = [*lines, line], after, dict(zip(after, found, strict=True))
    return "; ".join([*lines, ", ".join(names)])
