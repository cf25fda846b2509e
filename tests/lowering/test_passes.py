"""Each pass keeps a graph's meaning, and makes everyday loops cost what they should."""

import numpy as np
import pytest
from graphs import program_of
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from loops import choosing, filling, inputs_for, random_loops, stepping
from object_helpers import assert_same, define

import ringkernel as rk
from ringkernel._compiler.plan import plan_launch
from ringkernel._definitions.definition import DeviceLimits
from ringkernel._lowering import graph as g
from ringkernel._lowering import passes
from ringkernel._lowering.passes import branches

MAKERS = [filling, stepping, choosing]


@pytest.fixture
def every_branch(monkeypatch):
    monkeypatch.setattr(branches, "WORTH_A_BRANCH", 100)


def outcome(run, *arguments):
    try:
        return [np.asarray(each).tolist() for each in run(*arguments)]
    except rk.HandlerError:
        return "fails"


def check_passes(program):
    improved = passes.improve(program.roots(), ())
    for call in range(6):
        values = {program.inputs[name]: x for name, x in inputs_for(program, call).items()}
        assert outcome(g.evaluate, improved, values) == outcome(g.evaluate, program.roots(), values)


def check_kernel(runtime, program, **options):
    kernel = runtime.launch(rk.Compiled(program), **options)
    for call in range(8):
        inputs = inputs_for(program, call)
        values = {program.inputs[name]: x for name, x in inputs.items()}
        expected = outcome(g.evaluate, program.roots(), values)
        assert outcome(kernel.methods.forward, *inputs.values()) == expected
    kernel.terminate()


@pytest.mark.usefixtures("every_branch")
@pytest.mark.parametrize("maker", MAKERS)
def test_the_passes_keep_what_a_graph_gives_and_when_it_fails(maker):
    @seed(0)
    @settings(max_examples=60)
    @given(st.integers(0, 2**32))
    def check(number):
        check_passes(random_loops(maker, number))

    check()


@pytest.mark.parametrize("name", ["stack_writes", "vectorise", "forward_reads", "split_into_lanes"])
def test_the_programs_give_each_pass_work(name, monkeypatch):
    rewrite, results = getattr(passes, name), []
    monkeypatch.setattr(passes, name, lambda loop: results.append(rewrite(loop)) or results[-1])
    for number in range(30):
        passes.improve(random_loops(MAKERS[number % 2], number).roots(), ())
    assert sum(map(bool, results)) >= 2


@pytest.mark.usefixtures("every_branch")
@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("maker", MAKERS)
def test_kernels_of_rewritten_graphs_agree_with_the_evaluator(runtime, backend, maker, number):
    if backend == "cpu" and number > 1:
        pytest.skip("two are enough without a GPU")
    options = {"blocks": 3, "threads": 32} if number % 2 else {}
    check_kernel(runtime, random_loops(maker, number), **options)


def subject(body, length):
    """In the body, `$` starts a line, and `|` an indented one."""
    return define(
        f"""
        class Subject:
            def __init__(self):
                self.z, self.at, self.table = np.zeros(2), 0, np.ones((300, 300))
                self.out = rk.Emit('f8')

            def run(self, x: array("f8", {length})):
                y = np.zeros({length})
                {body}
                return y
        """.replace("|", "$    ").replace("$", "\n" + " " * 16)
    )()


def explained(body, length=4096):
    limits = DeviceLimits(128, 227 << 10)
    return plan_launch(rk.compile(subject(body, length)), limits=limits).definition.explanation


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(2, len(x)):|y[i] = x[i] + 0.5 * y[i - 1] - 0.1 * y[i - 2]",
        "for i, v in enumerate(x):|y[i] = v + self.z[0]|self.z[:] = self.z[1] - y[i], v",
        "for i, v in enumerate(x):|self.z += (v, -v)|if self.z.max() > 1: y[i] = v",
    ],
)
def test_a_loop_over_samples_is_one_stage(body):
    assert "[] loop of" in explained(body)


def test_a_loop_that_carries_nothing_takes_its_turns_at_once():
    assert "loop" not in explained("for i in range(4000):|y[i] = x[i : i + 90] @ x[:90]")


def test_a_turn_that_writes_where_the_data_says_does_not_copy_the_array():
    body = "for v in x:|self.at = (self.at + int(v)) % 4096|y[self.at] += v|self.z[0] += y[7]"
    in_the_loop = [line for line in explained(body).splitlines() if " 2." in line]
    assert "scatter" in in_the_loop[-1]
    assert "[4096]" not in explained(body).split("loop")[1].split(in_the_loop[-1])[0]


def test_much_work_under_a_condition_is_a_branch():
    lines = explained("if x[0] > 0:|y[:] = (self.table * x[1] @ self.table)[0].sum()", 8)
    assert "sum of 300" in lines.split("if a condition holds")[1]
    assert "condition" in explained("if x[0] > 0:|self.out((self.table * x[1] @ self.table).max())")
    assert "condition" not in explained("if x[0] > 0:|y[:] = x.sum()", 8)


def test_a_value_from_before_a_loop_is_there_for_its_writes(runtime):
    own = subject("v = 2 * x[0]$for s in x:|y[int(abs(s) * 9) % 64] = v$return y[3] + v, y", 200)
    x = np.linspace(-3, 3, 200)
    assert_same(runtime.launch(rk.compile(own)).methods.run(x), own.run(x))


def test_blocks_with_no_more_to_do_stay_for_a_later_barrier(runtime):
    x, w = g.placeholder((16,), "i4"), g.placeholder((1024, 16), "i4")
    drive = g.contract(w, x)

    def body(_, carried):
        place = g.checked_index(g.apply("minimum", carried[0], 15), 16, wraps=False)
        return [following := g.add(g.gather(x, place), drive)], [following]

    _, (path,) = g.loop(10, [drive], body)
    program = program_of({"x": x, "w": w}, [g.select(path, 1, 3)])
    check_kernel(runtime, program, blocks=3, threads=32)


@pytest.mark.parametrize("head", ["if x[0] > 0:", "while y[0] == 0:"])
def test_a_later_failure_does_not_cut_short_what_an_earlier_check_needs(runtime, head):
    body = f"{head}|y[0] = (self.table * (x[1] + y[1]) @ self.table).sum()$y[1] = 1 / float(y[0])"
    kernel = runtime.launch(rk.compile(subject(body + "$assert x[2] < 0, 'too large'", 3)))
    with pytest.raises(rk.HandlerError, match="too large"):
        kernel.methods.run(np.ones(3))


def test_a_chain_of_early_returns_does_not_nest_without_end():
    one = "if x[{0}] > 0: return y$y = np.tanh(self.table @ (y + x))"
    lines = explained("$".join(one.format(n) for n in range(30)), 300).splitlines()
    assert max(line.split()[0].count(".") for line in lines[3:]) == 3
