import functools
import pickle

import numpy as np
import pytest
from helpers import PATIENCE, ROOT, run_python
from scipy import ndimage

import ringkernel as rk

MODES = {"fixed": "constant", "periodic": "wrap", "reflecting": "symmetric"}
EDGE_VALUE = 0.75


def lopsided(axes, radius):
    """Weights with no symmetry, which reach a corner too."""
    draw, weights = np.random.default_rng(radius), np.zeros((2 * radius + 1,) * axes)
    for axis in range(axes):
        line = tuple(slice(None) if a == axis else radius for a in range(axes))
        weights[line] = draw.random(2 * radius + 1)
    weights[(0,) * axes] = weights[(-1,) + (0,) * (axes - 1)] = 0.5
    return np.round(weights / weights.sum(), 3)


def expression(weights):
    radius = len(weights) // 2
    terms = (f"{weights[*at]} * u{tuple((at - radius).tolist())}" for at in np.argwhere(weights))
    return " + ".join(terms) + " - 0.25 * previous + state.tilt * (x + 2 * y - step)"


def reference(field, previous, weights, edges, step):
    radius, padded = len(weights) // 2, field
    for axis, edge in enumerate(edges):
        widths = [(radius, radius) if a == axis else (0, 0) for a in range(field.ndim)]
        extra = {"constant_values": EDGE_VALUE} if edge == "fixed" else {}
        padded = np.pad(padded, widths, MODES[edge], **extra)
    inside = tuple(slice(radius, radius + length) for length in field.shape)
    *_, y, x = np.indices(field.shape)
    tilt = 0.125 * (x + 2 * y - step)
    return ndimage.correlate(padded, weights)[inside] - 0.25 * previous + tilt


@pytest.mark.parametrize(
    ("shape", "radius", "edges", "dtype", "blocks", "tiled"),
    [
        ((24, 32), 1, "fixed", "f4", 4, True),
        ((23, 28), 1, "periodic", "f4", 6, True),
        ((21, 19), 1, "reflecting", "f8", 5, True),
        ((30, 22), 2, ("periodic", "reflecting"), "f4", None, True),
        ((9, 12), 4, ("reflecting", "fixed"), "f8", 3, True),
        ((1, 1), 3, "reflecting", "f4", 2, True),
        ((2, 3), 3, "periodic", "f8", 1, True),
        ((5, 8), 0, "fixed", "f4", 2, True),
        ((101, 92), 1, ("fixed", "periodic"), "f4", 2, False),
        ((70, 81), 4, "reflecting", "f8", 2, False),
        ((9, 7, 12), 1, "fixed", "f4", None, False),
        ((6, 5, 7), 2, "periodic", "f8", 2, False),
        ((3, 1, 8), 4, "reflecting", "f4", 3, False),
        ((7, 6, 10), 3, ("reflecting", "fixed", "periodic"), "f8", 3, False),
    ],
)
def test_steps_equal_scipys(runtime, shape, radius, edges, dtype, blocks, tiled):
    weights = lopsided(len(shape), radius)
    stencil = rk.Stencil(
        expression(weights),
        shape=shape,
        dtype=dtype,
        edges=edges,
        edge_value=EDGE_VALUE,
        state=[("tilt", dtype)],
    )
    kernel = runtime.launch(stencil, state={"tilt": 0.125}, blocks=blocks)
    run = int(dict(kernel._life.plan.definition.defines)["RK_RUN"])
    assert (stencil.radius, run > 1) == (radius, tiled)
    previous = field = np.random.default_rng(0).random(shape).astype(dtype)
    buffer, step = runtime.array(field), 0
    kernel.call("write", buffer)
    for count in (0, 1, 2, 19):
        assert kernel.call("step", count) == step + count
        for _ in range(count):
            field, previous = reference(field, previous, weights, stencil.edges, step), field
            step += 1
        kernel.call("read", buffer)
        tolerance = 100 * np.finfo(dtype).eps * max(1, abs(field).max())
        np.testing.assert_allclose(buffer.read(), field, rtol=0, atol=tolerance)


shift = functools.partial(rk.Stencil, "u(0, -1)", shape=(5, 12), edges="periodic")


def test_inject_and_probe_and_their_limits(launch, runtime):
    kernel = launch(shift(), threads=64)
    kernel.send("inject", {"at": (4, 11), "value": 2})
    kernel.send("step", 3)
    kernel.send("inject", {"at": (4, 2), "value": 0.5})
    assert [kernel.call("probe", (4, x)) for x in (1, 2, 11)] == [0, 2.5, 0]
    for at in ((5, 0), (0, 12), (-1, 0)):
        assert kernel.submit("probe", at).exception().code == 1
        assert kernel.submit("inject", (at, 1)).exception().code == 1
    for handler in ("read", "write"):
        assert kernel.submit(handler, runtime.zeros((12, 5))).exception().code == 2
    state = kernel.snapshot()
    assert (state["steps"], state["levels"][state["now"]].sum()) == (3, 2.5)


@pytest.mark.parametrize(("shape", "dtype"), [((5, 12), "f4"), ((2, 5, 12), "f8")])
def test_each_instance_steps_its_own_field_whatever_the_states_size(runtime, shape, dtype):
    update, home = f"state.gain * u({'0, ' * (len(shape) - 1)}-1)", (1,) * (len(shape) - 1)
    stencil = rk.Stencil(update, shape=shape, dtype=dtype, state=[("gain", dtype)])
    assert stencil.state.itemsize % 16
    kernel = runtime.launch(stencil, state={"gain": 2}, threads=64, instances=2)
    kernel[1].call("inject", ((*home, 0), 1))
    assert kernel[1].call("step", 5) == 5
    assert kernel.broadcast("probe", (*home, 5)).tolist() == [0, 32]


@pytest.mark.parametrize("shape", [(5, 12), (2, 5, 12)])
def test_a_long_run_carries_on_across_leases(runtime, shape):
    stencil = rk.Stencil(f"u({'0, ' * (len(shape) - 1)}-1)", shape=shape, edges="periodic")
    kernel, home = runtime.launch(stencil, threads=64, lease=0.0005), (1,) * (len(shape) - 1)
    steps = 12 * (50 if runtime.backend == "cpu" else 5000) + 7
    kernel.call("inject", ((*home, 0), 1))
    before = kernel.status().launches
    assert kernel.call("step", steps, timeout=PATIENCE) == steps
    assert kernel.status().launches > before
    assert kernel.call("probe", (*home, 7)) == 1


@pytest.mark.parametrize(
    ("update", "options", "complaint"),
    [
        ("u(0, 5)", {}, "up to 4 cells"),
        ("u(0, x)", {}, "literal offsets"),
        ("2 * u", {}, "literal offsets"),
        ("u(0, 0, 0)", {}, "2 literal offsets"),
        ("0", {"shape": (4,)}, "2 or 3 axes"),
        ("0", {"shape": (0, 4)}, "at least 1"),
        ("0", {"shape": (1024,) * 3}, "the limit is"),
        ("0", {"dtype": "i4"}, "float32 or float64"),
        ("0", {"edges": "open"}, "edges must be"),
        ("0", {"edges": ["fixed"]}, "edges must be"),
        ("0", {"state": "f4"}, "named fields"),
        ("0", {"state": rk.Vector("f4", 2)}, "named fields"),
        ("0", {"state": [("now", "f4")]}, "two fields named 'now'"),
    ],
)
def test_a_bad_stencil_is_refused(update, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        rk.Stencil(update, **{"shape": (4, 4)} | options)


def test_a_mistake_in_the_expression_is_shown(runtime):
    with pytest.raises(rk.CompileError, match=r"(?s)speed.*u\(0, 0\) \* speed"):
        runtime.launch(rk.Stencil("u(0, 0) * speed", shape=(4, 4)))


def test_offsets_in_a_macro_count_and_those_that_cannot_be_seen_give_nan(runtime, tmp_path):
    (tmp_path / "far.h").write_text("#define FAR u(0, -2)")
    start = np.arange(32 * 32, dtype="f4").reshape(32, 32)
    for preamble, expected in [
        ("#define FAR \\\n u(0, -2)", np.roll(start, 6, axis=1)),
        (f'#include "{tmp_path}/far.h"', np.full_like(start, np.nan)),
    ]:
        stencil = rk.Stencil("FAR", shape=start.shape, edges="periodic", preamble=preamble)
        kernel, field = runtime.launch(stencil, blocks=4), runtime.array(start)
        for name, request in (("write", field), ("step", 3), ("read", field)):
            kernel.call(name, request)
        np.testing.assert_array_equal(field.read(), expected)


def test_a_stencil_can_be_pickled():
    assert pickle.loads(pickle.dumps(shift())) == shift() != shift(edges="fixed")


def test_the_pond_example_saves_a_moving_picture(backend, tmp_path):
    from PIL import Image, ImageSequence

    run_python(
        f"""
        import runpy, sys
        sys.argv = ["pond", "{tmp_path}/pond.gif", "--size", "48", "--frames", "12"]
        runpy.run_path("{ROOT}/examples/pond.py", run_name="__main__")
        """,
        backend,
    )
    with Image.open(tmp_path / "pond.gif") as animation:
        assert len({f.convert("RGB").tobytes() for f in ImageSequence.Iterator(animation)}) == 12
