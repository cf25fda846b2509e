import pickle

import numpy as np
import pytest
from actors import cached, counter

import ringkernel as rk
from ringkernel._compiler import nvrtc
from ringkernel._compiler.generate import generate
from ringkernel._compiler.plan import plan_launch

ONE = {"go": rk.Handler("")}


def test_definitions_are_immutable_and_picklable():
    for value in (counter, cached, counter.handlers["add"], rk.Vector("f4", 3)):
        copy = pickle.loads(pickle.dumps(value))
        assert copy == value
        assert hash(copy) == hash(value)
        with pytest.raises(AttributeError):
            value.anything = 1
    with pytest.raises(TypeError):
        counter.handlers["add"] = None
    handlers = dict(ONE)
    actor = rk.Actor(handlers)
    handlers.clear()
    assert list(actor.handlers) == ["go"]


def test_resolved_types_can_be_read_back():
    handler = rk.Handler("", request=(float, 3), reply=rk.Vector(">i2", 5))
    actor = rk.Actor({"go": handler}, state={"a": "u1", "b": "f8"}, emits={"e": bool})
    assert handler.request == np.dtype(("f8", 3))
    assert handler.reply == rk.Vector("i2", 5)
    assert actor.state == np.dtype([("a", "u1"), ("b", "f8")], align=True)
    assert (actor.emits, actor.shared, actor.local) == ({"e": np.dtype(bool)}, None, None)


def test_errors_survive_pickling():
    assert pickle.loads(pickle.dumps(rk.HandlerError("failed", 3))).code == 3
    assert pickle.loads(pickle.dumps(rk.CompileError("bad", "the log"))).log == "the log"
    assert str(pickle.loads(pickle.dumps(rk.KernelTimeoutError("late")))) == "late"


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: rk.Actor({}), "at least one handler"),
        (lambda: rk.Actor([ONE]), "must be a dict"),
        (lambda: rk.Actor({"go": "reply = 1;"}), "must be a Handler"),
        (lambda: rk.Actor({f"h{n}": ONE["go"] for n in range(257)}), "at most 256"),
        (lambda: rk.Actor(ONE, state="f4"), "named fields"),
        (lambda: rk.Actor(ONE, state=rk.Vector("f4", 2)), "named fields"),
        (lambda: rk.Actor(ONE, state=[("a", "u1", 1 << 31)]), "the limit is 2,147,483,647"),
        (lambda: rk.Actor(ONE, local=("f4", 5000)), "the limit is 16,384"),
        (lambda: rk.Actor(ONE, state=[("n", "i4")], defines={"n": 1}), "would replace"),
        (lambda: rk.Actor(ONE, defines={"A": "1\n#error"}), "one line"),
        (lambda: rk.Actor(ONE, defines=["A=1"]), "defines must be a dict"),
        (lambda: rk.Phase("", reduces=[("x", "sum", "f4")]), "reduces must be a dict"),
        (lambda: rk.Handler("", scope="warp"), "scope must be"),
        (lambda: rk.Handler(b""), "as a str"),
        (lambda: rk.Handler("__syncthreads();"), "scope='block'"),
        (lambda: rk.Vector(rk.Vector("f4", 2), 2), "fixed size"),
        (lambda: rk.Vector("f4", 0), "at least 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_definition_is_refused_at_once(make, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        make()


@pytest.mark.parametrize(
    "name",
    ["class", "int", "and", "threadIdx", "__x", "_X", "rk_state", "2x", "a b", "x;", "é", "", 3],
)
def test_a_name_that_cpp_cannot_keep_is_refused(name):
    for options in ({"state": [(name, "i4")]}, {"emits": {name: "i4"}}, {"defines": {name: 1}}):
        with pytest.raises(rk.MessageError, match=f"{name!r} cannot name"):
            rk.Actor(ONE, **options)


@pytest.mark.parametrize("name", ['x"); //', "a\nb", ""])
def test_a_handlers_name_cannot_become_code(name):
    with pytest.raises(rk.MessageError, match="cannot name a handler"):
        rk.Actor({name: rk.Handler("")})


def test_names_of_macros_functions_and_the_librarys_own_stay_names(runtime):
    names = [
        *("NULL", "NAN", "EOF", "errno", "linux", "assert", "stdin", "min", "y1", "main", "size"),
        *("rk", "u32", "Vector", "State", "emits", "send", "state", "request", "ctx", "launch"),
        *("record", "field", "name", "tag", "n", "at", "bytes", "half", "override", "int32_t"),
    ]
    fields = [(name, "i4") for name in names]
    body = "".join(f"reply.{n} = state.{n} + request.{n}; emit.{n}(reply.{n});" for n in names)
    actor = rk.Actor(
        {"class": rk.Handler(body, request=fields, reply=fields), "delete": rk.Handler("")},
        state=[*fields, ("after", rk.Vector("c8", 2))],
        emits=dict(fields),
    )
    assert nvrtc.compile_cubin(generate(plan_launch(actor)), 90)
    values = {name: number for number, name in enumerate(names)}
    kernel = runtime.launch(actor, state=values)
    assert kernel.call("class", values).tolist() == tuple(2 * n for n in values.values())
    assert [kernel.receive(0) for _ in names] == [(name, 2 * n) for name, n in values.items()]


def test_only_code_counts_as_sending_or_as_a_barrier():
    def in_python(request, send):
        """Works out what to send. Then it does so, with no __syncthreads()."""
        if request // 2 and send.out(request):
            print("send.other")

    in_cpp = r"""
        printf("nothing to send. Done \" __syncthreads() http://"); send.out(1'000);
        if (request == '"') send.out(2'000);  // send.other("
        puts(R"x(" send.other)x"); /* send.other */
    """
    assert rk.Handler(in_python).sends == {"out": 1}
    assert rk.Handler(in_cpp).sends == {"out": 2}


def test_a_handler_that_may_give_way_is_not_run_in_batches():
    handlers = {"short": rk.Handler(""), "long": rk.Handler("ctx.give_way(1);")}
    plan = plan_launch(rk.Actor(handlers))
    assert [bool(plan.runner_of(name)) for name in handlers] == [True, False]
    for options in (
        {"preamble": "#define REST ctx.give_way(1)"},
        {"defines": {"REST": "ctx.give_way(1)"}},
        {"options": "-DREST=ctx.give_way(1)"},
    ):
        assert not plan_launch(rk.Actor({"go": rk.Handler("REST;")}, **options)).runner_of("go")
