"""What a handler uses is read from its code, and not from its comments, strings or names."""

import pickle

import numpy as np
import pytest
from actors import printer, python_toolbox
from helpers import eventually
from hypothesis import given
from hypothesis import strategies as st

import ringkernel as rk
from ringkernel._core.uses import Uses, uses_in

NOTHING, BARRIER, INSTANCE = Uses.NOTHING, Uses.BARRIER, Uses.INSTANCE
GIVES_WAY = Uses.GIVE_WAY | BARRIER
USES = {
    "if (ctx.give_way(1)) return;": GIVES_WAY,
    "reply = (&ctx) -> instance /* which */ ();": INSTANCE,
    'printf("%d", 1);': Uses.PRINTF,
    "__threadfence();": Uses.FENCE,
    "__syncthreads();": BARRIER,
    "reply = ctx.all_reduce(rk::sum, 1);": BARRIER,
    'asm("bar.sync 0;");': BARRIER,
    "reply = __half2float(x);": Uses.HALF,
    "reply = 1'000 + '\"' + state.instance + my_printf + request.give_way_count;": NOTHING,
}
HIDING_PLACES = [
    "// {}\n",
    "// continued \\\n {}\n",
    "/* \n {} */",
    'const char* text = R"x({})x";',
]


def usage(body, **options):
    handlers = {"go": rk.Handler(body, scope="block"), "other": rk.Handler("", scope="block")}
    return rk.Actor(handlers, **options)._definition.usage()


@given(st.lists(st.tuples(st.sampled_from(list(USES)), st.sampled_from(["{}", *HIDING_PLACES]))))
def test_only_what_is_outside_comments_and_strings_counts(statements):
    text, expected = "", NOTHING
    for statement, place in statements:
        text += place.format(statement if place == "{}" else statement.replace("/* which */", ""))
        expected |= USES[statement] if place == "{}" else NOTHING
    assert uses_in(text) == expected


def test_a_bodys_header_counts_for_it_alone_and_its_macros_for_all(tmp_path):
    (tmp_path / "inner.h").write_text("if (ctx.give_way(1)) return;\n#define WHO instance")
    (tmp_path / "outer.h").write_text('#include "inner.h"\n// #include "prints.h"')
    (tmp_path / "prints.h").write_text('printf("");')
    found = usage('#include "outer.h"', include_dirs=tmp_path)
    assert found.by_handler == {"go": GIVES_WAY | INSTANCE, "other": INSTANCE}


@pytest.mark.parametrize(
    "options",
    [
        {"preamble": "#define WHO \\\n ctx.instance()"},
        {"defines": {"WHO": "ctx.instance()"}},
        {"options": ["-D", "WHO=instance"]},
        {"preamble": "#include HEADER", "defines": {"HEADER": '"who.h"'}},
        {"preamble": "#define HEADER <who.h>\n#include HEADER"},
        {"options": "--pre-include=who.h"},
    ],
)
def test_what_every_body_can_reach_counts_for_each(tmp_path, options):
    (tmp_path / "who.h").write_bytes(b"// \xb5s\r\nint who(auto& ctx) { return ctx.instance(); }")
    found = usage("", include_dirs=tmp_path, **options)
    assert found.by_handler == {"go": INSTANCE, "other": INSTANCE}


def test_a_header_that_cannot_be_read_is_taken_to_use_what_it_might():
    assert usage("#include <cooperative_groups.h>").by_handler["go"] == BARRIER
    assert usage("#include JOIN(a, b)").by_handler["go"] == GIVES_WAY | INSTANCE | Uses.PRINTF
    assert usage("", link="__device__ void f() {}").by_handler["go"] == BARRIER


def misleading(request, ctx):
    give_way = sync = printf = instance = request
    if False:
        ctx.sync()
    return give_way + sync + printf + instance


def test_a_python_handler_uses_only_what_is_translated():
    handler = rk.Handler(misleading, request="f4", reply="f4", scope="block")
    actor = rk.Actor({"go": handler}, preamble="#define REST ctx.give_way(1)")
    assert actor._definition.usage().by_handler == {"go": NOTHING}


@pytest.mark.parametrize("actor", [python_toolbox, printer], ids=["toolbox", "printer"])
def test_the_translator_and_a_scan_of_its_output_agree(actor):
    said = actor._definition.usage()
    assert said.in_all & (Uses.PRINTF | GIVES_WAY)
    assert pickle.loads(pickle.dumps(actor))._definition.usage() == said


def test_a_comment_does_not_keep_a_map_from_its_batches(runtime):
    handler = rk.Handler("reply = 2 * request;  // no give_way here", request="i4", reply="i4")
    kernel = runtime.launch(rk.Actor({"double": handler}))
    # Only a batch can take an array on the device.
    assert kernel.map("double", runtime.array([1, 2, 3], "i4")).tolist() == [2, 4, 6]


def test_a_printf_in_a_header_prints_while_the_kernel_runs(runtime, tmp_path, capsys):
    (tmp_path / "log.h").write_text('void note(int x) { printf("noted %d\\n", x); }')
    handlers = {"go": rk.Handler("note(request);", request="i4")}
    actor = rk.Actor(handlers, preamble='#include "log.h"', include_dirs=tmp_path)
    kernel, printed = runtime.launch(actor, lease=None, idle=None), []
    kernel.call("go", 7)
    eventually(lambda: printed.append(capsys.readouterr().out) or "".join(printed) == "noted 7\n")


def with_a_variable(request):
    send = request
    return send.x + send.y


def with_the_parameter_replaced(request, send):
    send = request
    return send.x + send.y


def test_a_variable_may_be_named_send(runtime):
    bodies = {
        "record": "const auto& send = request; reply = send.x + send.y;",
        "method": "struct { int get() { return 5; } } send; reply = send.get();",
        "scoped": "{ auto send = request; reply = send.x + send.y; } send.out(reply);",
        "python": with_a_variable,
        "replaced": with_the_parameter_replaced,
    }
    point = [("x", "i4"), ("y", "i4")]
    handlers = {name: rk.Handler(body, request=point, reply="i4") for name, body in bodies.items()}
    actor = rk.Actor(handlers, sends={"out": "i4"})
    kernel = runtime.launch(actor)
    assert [kernel.call(name, (2, 3)) for name in bodies] == [5] * 5
    assert {name: dict(h.sends) for name, h in actor.handlers.items() if h.sends} == {
        "scoped": {"out": 1}
    }
    assert kernel.status().dropped == 1
    np.testing.assert_array_equal(kernel.map("record", [(1, 2), (3, 4)]), [3, 7])


def test_a_send_through_no_outlet_is_still_refused():
    with pytest.raises(rk.MessageError, match="sends through 'uot'"):
        rk.Actor({"go": rk.Handler("send.uot(1);")}, sends={"out": "i4"})
