"""The operator tests that come in the `onnx` package, with shapes and axes as constants."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from ringkernel import CompileError
from ringkernel._core.halves import HALVES
from ringkernel._core.signature import Signature
from ringkernel._lowering.frontends.onnx import lower
from ringkernel._lowering.graph import Program

# What the standard calls the inputs that decide a shape.
SETTINGS = {
    *("axes", "axis", "block_shape", "count", "delta", "depth", "dft_length", "ends"),
    *("frame_length", "frame_step", "image_shape", "K", "limit", "M", "output_shape", "pads"),
    *("repeats", "roi", "scales", "shape", "size", "sizes", "split", "start", "starts", "steps"),
}
# Before 1.24 these expect other values than they do since, and than ONNX Runtime gives.
CORRECTED = {
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: dict
    outputs: list
    rtol: float
    atol: float
    is_plain: bool  # Whether it has only float32, integer and bool tensors.


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _is_plain(value):
    is_tensor = isinstance(value, np.ndarray | np.generic)
    return is_tensor and (value.dtype == np.float32 or value.dtype.kind in "iub")


def _settings_of(model):
    for node in model.graph.node:
        if not node.domain and onnx.defs.has(node.op_type):
            formals = onnx.defs.get_schema(node.op_type).inputs
            pairs = zip(node.input, formals, strict=False)
            yield from (name for name, formal in pairs if formal.name in SETTINGS)
            if node.op_type == "ConstantOfShape":
                yield node.input[0]


@functools.cache
def all_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = {case.name: case for case in collect_testcases(None)}
    cases = []
    for name, case in sorted(found.items()):
        if name in CORRECTED and onnx.__version__.startswith("1.23."):
            continue
        given, outputs = (list(map(_array, side)) for side in case.data_sets[0])
        inputs = {each.name: x for each, x in zip(case.model.graph.input, given, strict=False)}
        # An expanded case has the inputs of the one that it is expanded from.
        for setting in {*_settings_of(found.get(name.partition("_expanded")[0], case).model)}:
            if setting in inputs:
                value = np.asarray(inputs.pop(setting))
                case.model.graph.initializer.append(numpy_helper.from_array(value, setting))
        is_plain = all(map(_is_plain, given + outputs))
        cases.append(Case(name, case.model, inputs, outputs, case.rtol, case.atol, is_plain))
    return cases


@functools.cache
def lowered():
    """Each case, with its Program or its CompileError."""
    results = []
    for case in all_cases():
        try:
            results.append((case, lower(case.model, (), case.inputs)))
        except CompileError as error:
            results.append((case, error))
    return results


def has_halves(case):
    arrays = (x for x in (*case.inputs.values(), *case.outputs) if hasattr(x, "dtype"))
    return any(each.dtype.name in HALVES for each in arrays)


def evaluated(case, program):
    """Its outputs, in the types of the case."""
    inputs = {name: np.asarray(x) for name, x in case.inputs.items()}
    inputs = {n: x.view("u2") if ("input", n) in program.halves else x for n, x in inputs.items()}
    outputs, _ = program.run(inputs, {})
    halves = (program.halves.get(("output", name)) for name in outputs)
    return [x.view(half or x.dtype) for x, half in zip(outputs.values(), halves, strict=True)]


def difference(case, outputs, slack=1e-6):
    """How the outputs are not the expected ones, or None."""
    try:
        for got, wanted in zip(
            map(np.asarray, outputs), map(np.asarray, case.outputs), strict=True
        ):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.name in HALVES:
                # The expected values were rounded after every step.
                gap = 2.0 ** (-10 if wanted.dtype == "f2" else -7)
                got, wanted = got.astype("f4"), wanted.astype("f4")
                size = np.abs(wanted).max(where=np.isfinite(wanted), initial=0)
                np.testing.assert_allclose(
                    got, wanted, 0, 0 if "cast" in case.name else 2 * gap * size
                )
            elif wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, case.rtol, max(case.atol, slack))
            else:
                np.testing.assert_array_equal(got, wanted)
    except AssertionError as error:
        return f"{case.name}: {error}"
    return None


def fits_a_small_message(case):
    arrays = [np.asarray(each) for each in (*case.inputs.values(), *case.outputs)]
    return all(each.size for each in arrays) and sum(each.nbytes for each in arrays) < 16384


def merged(pairs):
    """One Program that does what all of these do, and its inputs."""
    inputs, outputs, weights, values, result = {}, {}, {}, {}, []
    for n, (case, program) in enumerate(pairs):
        inputs |= {f"{n}_{name}": node for name, node in program.inputs.items()}
        values |= {f"{n}_{name}": np.asarray(x) for name, x in case.inputs.items()}
        outputs |= {f"{n}_{name}": node for name, node in program.outputs.items()}
        weights |= {f"{n}_{name}": weight for name, weight in program.weights.items()}
        result.append(tuple(f"{n}_{name}" for name in program.outputs))
    signature = Signature(tuple((name, name) for name in inputs), tuple(result))
    return Program(inputs, outputs, signature, weights), values
