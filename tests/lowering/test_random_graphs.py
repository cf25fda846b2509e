"""Kernels agree with the graph's evaluator, whatever the graph, the launch and the device."""

import contextlib

import numpy as np
import pytest
from graphs import inputs_for, program_of, random_methods, random_program
from helpers import PATIENCE
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

import ringkernel as rk
from ringkernel._compiled import Compiled, CompiledObject
from ringkernel._definitions.definition import DeviceLimits
from ringkernel._lowering import graph as g
from ringkernel._lowering.emit import method
from ringkernel._lowering.schedule import plan

KINDS = "input constant iota view map reduce contract concatenate gather scatter check"
KINDS_OF_LOOPS = "step carried loop result"
SM_89_KIB = 99


def assert_same(got, wanted, what):
    for name, expected in wanted.items():
        value, where = np.asarray(got[name]), f"{what}: {name}"
        assert value.shape == expected.shape, where
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(value, expected, rtol=2e-4, atol=2e-4, err_msg=where)
        else:
            np.testing.assert_array_equal(value, expected, err_msg=where)


def forward(kernel, program, inputs, name="forward"):
    """A message with one field is that field's value."""
    request = inputs if len(inputs) > 1 else next(iter(inputs.values()))
    reply = kernel.call(name, request, timeout=PATIENCE)
    return {name: reply[name] if len(program.outputs) > 1 else reply for name in program.outputs}


def assert_agrees(kernel, program):
    """Over calls of which one may fail, and a reset."""
    state = program.first_state()
    for call in range(6):
        inputs = inputs_for(program, call, strays=call == 2)
        if call == 4:
            kernel.call("reset")
            state = program.first_state()
        try:
            wanted, state = program.run(inputs, state)
        except rk.HandlerError:
            with pytest.raises(rk.HandlerError, match="out of bounds"):
                forward(kernel, program, inputs)
        else:
            assert_same(forward(kernel, program, inputs), wanted, f"call {call}")
        if call % 2:
            assert_same(kernel.snapshot(), state, f"the state after call {call}")


@contextlib.contextmanager
def launched(runtime, actor, blocks, threads, shared_kib, is_eager_to_spread, **options):
    own = runtime._backend.limits
    # The CPU backend acts them out, and would not choose them.
    has_tensor_cores = own.has_tensor_cores or runtime.backend == "cpu"
    limits = DeviceLimits(
        own.grid_blocks, min(own.shared_bytes, shared_kib << 10), has_tensor_cores
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime._backend, "limits", limits)
        if is_eager_to_spread:
            patch.setattr(plan, "EXCHANGE", 1)
            patch.setattr(plan, "_GRID_BARRIER", 1)
        blocks = blocks and min(blocks, max(own.grid_blocks, 7))
        kernel = runtime.launch(actor, blocks=blocks, threads=threads, **options)
    try:
        yield kernel
    finally:
        kernel.terminate()


@pytest.mark.parametrize("share", range(10))
def test_kernels_agree_with_the_evaluator(runtime, backend, share):
    if backend == "cpu" and share > 1:
        pytest.skip("two shares are enough without a GPU")

    @seed(share)
    @settings(max_examples=3, phases=[Phase.generate])
    @given(
        st.integers(0, 2**32),
        st.sampled_from([30, 20, 10, 40]),
        st.sampled_from([3, 2, None, 1, 7, 32]),
        st.sampled_from([64, None, 32, 96, 512, 1024]),
        st.sampled_from([SM_89_KIB, 227, 48, 32, 26]),
        st.sampled_from([True, True, False]),
    )
    def check(number, count, blocks, threads, shared_kib, is_eager_to_spread):
        program = random_program(number + share, count, has_halves=share % 3 == 1)
        options = blocks, threads, shared_kib, is_eager_to_spread
        with launched(runtime, Compiled(program), *options) as kernel:
            assert_agrees(kernel, program)

    check()


def assert_methods_agree(kernel, methods, instances):
    """Over calls of all methods and instances in a random order, of which some may fail."""
    states = [methods.programs["first"].first_state() for _ in range(instances)]
    rng = np.random.default_rng(0)
    for call in range(16):
        name, index = rng.choice(list(methods.programs)), rng.integers(instances) * (call > 7)
        program, instance = methods.programs[name], kernel[int(index)]
        inputs = inputs_for(program, call, strays=call % 5 == 4)
        given = {node: inputs[key] for key, node in program.inputs.items()}
        given |= {weight.node: weight.array for weight in program.weights.values()}
        given |= {state.node: states[index][key] for key, state in program.states.items()}
        try:
            wanted, states[index] = program.run(inputs, states[index])
        except rk.HandlerError:
            with pytest.raises(rk.HandlerError, match="out of bounds"):
                forward(instance, program, inputs, name)
            continue
        assert_same(forward(instance, program, inputs, name), wanted, f"call {call}")
        when, values = g.evaluate(program.effects[0].nodes(), given)
        for value in values[when]:
            found, got = kernel.receive(timeout=10)
            assert_same({found: got}, {name: np.asarray(value)}, f"what call {call} emits")
    with pytest.raises(rk.KernelTimeoutError):
        kernel.receive(timeout=0)
    for index, state in enumerate(states):
        assert_same(kernel[index].snapshot(), state, f"the state of instance {index}")


def check_methods(runtime, number, blocks, threads, shared_kib, instances, pauses):
    methods, options = random_methods(number, 8), {"instances": instances}
    with pytest.MonkeyPatch.context() as patch:
        if pauses:  # At every level, once its lease is over.
            patch.setattr(method, "LONG_MESSAGE", 0)
            patch.setattr(method, "BETWEEN_LOOKS", 1)
            options["lease"] = 1e-4
        actor = CompiledObject(methods)
        with launched(runtime, actor, blocks, threads, shared_kib, True, **options) as kernel:
            assert_methods_agree(kernel, methods, instances)


@pytest.mark.parametrize("share", range(8))
def test_kernels_of_several_methods_agree_with_the_evaluator(runtime, backend, share):
    if backend == "cpu" and share > 1:
        pytest.skip("two shares are enough without a GPU")

    @seed(share)
    @settings(max_examples=2, phases=[Phase.generate])
    @given(
        st.integers(0, 2**32),
        st.sampled_from([3, 2, None, 7, 32]),
        st.sampled_from([64, None, 32, 512]),
        st.sampled_from([SM_89_KIB, 227, 32, 26]),
    )
    def check(number, blocks, threads, shared_kib):
        instances, pauses = 1 + share % 2 * 2, share % 4 in (0, 3)
        check_methods(runtime, number + share, blocks, threads, shared_kib, instances, pauses)

    check()


def test_the_programs_have_every_kind_and_type():
    nodes = [x for n in range(40) for x in g.in_order(random_program(n, 30).roots())]
    assert {x.kind for x in nodes} == {*KINDS.split(), *KINDS_OF_LOOPS.split()}
    assert {x.dtype for x in nodes} == g.TYPES
    assert any(len(x.loops) > 1 for x in nodes)


def edge_values(dtype):
    if dtype.kind == "f":
        return np.array(
            [0, -0.0, 0.5, -1, 1, 2.5, -3.5, 7, 1e-3, 60, np.inf, -np.inf, np.nan], dtype
        )
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, -3, 7, limits.bits - 1, limits.bits]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max], dtype)])


def test_every_function_of_every_type_agrees_at_the_edges(runtime):
    arrays = {f"of_{dtype}": edge_values(dtype) for dtype in sorted(g.TYPES, key=str)}
    inputs = {name: g.placeholder(x.shape, x.dtype) for name, x in arrays.items()}
    results = {}
    for x in inputs.values():
        pair = g.expand_dims(x, 1), x
        for name, function in g.FUNCTIONS.items():
            if x.dtype.kind in function.kinds:
                results[f"{name} of {x.dtype}"] = g.apply(
                    name, *pair[: 1 + ("{1}" in function.cpp)]
                )
        for other in inputs.values():
            if x.dtype.kind != "f" or other.dtype.kind in "fb":
                results[f"{x.dtype} as {other.dtype}"] = g.cast(x, other.dtype)
    program = program_of(inputs, results.values())
    got = forward(runtime.launch(Compiled(program)), program, arrays).values()
    wanted = program.run(arrays, {})[0].values()
    assert_same(*(dict(zip(results, each, strict=True)) for each in (got, wanted)), "at the edges")
