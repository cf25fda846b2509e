"""ONNX's own operator tests: each passes or is refused by name, and none is wrong."""

import random
import re

import numpy as np
import pytest

pytest.importorskip("onnx", "1.23")

from onnx_cases import difference, evaluated, fits_a_small_message, has_halves, lowered, merged

from ringkernel._compiled import Compiled
from ringkernel._lowering.frontends.onnx import supported_ops
from ringkernel._lowering.graph import Program


def compiled():
    return [(case, result) for case, result in lowered() if isinstance(result, Program)]


def test_no_case_is_wrong_in_the_evaluator():
    problems = (difference(case, evaluated(case, program)) for case, program in compiled())
    assert list(filter(None, problems)) == []


def test_no_case_is_refused_for_its_halves():
    refusals = [str(result) for _, result in lowered() if not isinstance(result, Program)]
    assert [each for each in refusals if "float16 values" in each] == []
    assert sum(has_halves(case) for case, _ in compiled()) > 30


def test_nine_in_ten_of_the_float32_integer_and_bool_cases_compile():
    plain = [isinstance(result, Program) for case, result in lowered() if case.is_plain]
    assert len(plain) > 1000
    assert np.mean(plain) > 0.9, f"{sum(plain)} of {len(plain)}"


def test_every_refusal_names_an_op_a_type_or_an_opset():
    named = re.compile(
        r"[\w.]+ \((the )?node .*\): (?!its inputs or attributes)"
        r"|.*: \w+ values are not supported|.*: only tensors can be|its opset is \d"
    )
    for case, result in lowered():
        if not isinstance(result, Program):
            lines = str(result).split("\n  ")[1:]
            assert lines, case.name
            assert all(map(named.match, lines)), (case.name, lines)


def test_the_list_of_ops_has_those_that_compile_and_none_that_never_does():
    def ops(pairs):
        nodes = (node for case, _ in pairs for node in case.model.graph.node)
        return {node.op_type for node in nodes if not node.domain}

    assert ops(compiled()) <= {*supported_ops()}
    # These are tested only on sequences as inputs or outputs, or on what is not known beforehand.
    elsewhere = re.compile("Sequence|Optional|Compress|NonZero")
    never = ops(lowered()) - ops(compiled())
    assert [op for op in supported_ops() if op in never and not elsewhere.search(op)] == []


@pytest.mark.parametrize("share", range(6))
def test_a_sample_of_the_cases_passes_as_kernels(runtime, backend, share):
    if backend == "cpu" and share > 1:
        pytest.skip("two shares are enough without a GPU")
    by_op = {}
    for case, program in compiled():
        if "_expanded" not in case.name and fits_a_small_message(case) and not program.halves:
            by_op.setdefault(case.model.graph.node[-1].op_type, []).append((case, program))
    chance = random.Random(0)
    sample = [chance.choice(pairs) for pairs in by_op.values()]
    chance.shuffle(sample)
    pairs = sample[share::6]
    program, inputs = merged(pairs)
    results = runtime.launch(Compiled(program)).methods.forward(**inputs)
    problems = (
        difference(case, outputs, slack=1e-5)
        for (case, _), outputs in zip(pairs, results, strict=True)
    )
    assert list(filter(None, problems)) == []
