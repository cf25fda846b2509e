"""printf, and checked mode."""

import ctypes

import pytest
from actors import FORMAT, careless, pick, printer, python_picker
from helpers import eventually, run_python

import ringkernel as rk


def printed(capsys, lines):
    text = []
    eventually(lambda: text.append(capsys.readouterr().out) or "".join(text).count("\n") >= lines)
    return "".join(text)


def test_printf_appears_while_a_kernel_that_never_leaves_is_running(runtime, capsys):
    kernel = runtime.launch(printer, lease=None, idle=None, blocks=2, threads=64)
    kernel.call("all")
    given = -1, -1, 255, ctypes.c_longlong(-(1 << 40)), 200, 65, b"text"
    given += *map(ctypes.c_double, (0.5, 1e9, 1e-7)), 4, 7, 2, b"abc"
    expected = ctypes.create_string_buffer(200)
    ctypes.CDLL(None).snprintf(expected, 200, FORMAT.encode(), *given)
    assert printed(capsys, 1) == expected.value.decode() + "\n"
    kernel.call("chat", -3)
    assert printed(capsys, 1) == f'é 5% "?" -3 False -0.75 {2**63}\n'
    kernel.call("each")
    assert sorted(map(int, printed(capsys, 128).split())) == list(range(128))
    kernel.call("unfit")
    assert printed(capsys, 2) == "%d %s\n" + "x" * 491 + "[cut short]\n"
    assert kernel.status().launches == 1


def test_what_does_not_fit_in_the_ring_is_dropped_and_counted(runtime, capsys):
    kernel = runtime.launch(printer, blocks=2, threads=64)
    with kernel._life.memory._console._lock:
        assert kernel.call("many", 5000) == 4096
    kernel.terminate()
    *numbers, note = capsys.readouterr().out.splitlines()
    assert numbers == list(map(str, range(4096)))
    assert note.endswith("calls dropped: 904]")


def test_printf_can_come_with_a_reload_and_is_not_lost_at_exit(backend):
    code = """
        kernel = rk.Runtime().launch(rk.Actor({"go": rk.Handler("")}))
        kernel.reload(rk.Actor({"go": rk.Handler('printf("last words");')}))
        kernel.send("go")
    """
    assert run_python(code, backend) == "last words"


def test_checked_mode_fails_a_stray_index_with_its_line_and_harms_nothing(launch, runtime):
    tensor, line = runtime.zeros((2, 3), "i4"), python_picker.__code__.co_firstlineno
    kernel = launch(careless, checked=True, state={"tensor": tensor}, blocks=2, threads=32)
    for handler, request, where in [
        ("array", (0, 3), r"handler 'array', line 3: state\.table\[request"),
        ("array", (1 << 40, 0), "line 3"),
        ("array", (-1, 0), "line 3"),
        ("vector", (2, 0), "handler 'vector', line 2"),
        ("tensor", (0, 3), "handler 'tensor', line 1"),
        ("python", (2, 0), f"actors.py:{line + 2}$"),
        ("python", (0, -4), f"actors.py:{pick.__code__.co_firstlineno + 1}$"),
    ]:
        with pytest.raises(rk.HandlerError, match=f"out of bounds at .*{where}") as caught:
            kernel.call(handler, request)
        assert caught.value.code is None
    assert not kernel.snapshot()["table"].any()
    assert not tensor.read().any()

    assert kernel.call("array", (1, 2)) == 12
    kernel.call("tensor", (1, 2))
    assert kernel.call("vector", (1, 0)).tolist() == [0, 5]
    assert kernel.call("python", (-2, -1)) == 1
    with pytest.raises(rk.HandlerError, match="failed with code 3"):
        kernel.call("fail", 3)
    with pytest.raises(rk.HandlerError, match=r"out of bounds.*at index 1") as caught:
        kernel.map("python", [(0, 0), (0, 3)])
    assert (caught.value.code, caught.value.index) == (None, 1)
    kernel.update({"tensor": None})
    with pytest.raises(rk.HandlerError, match="preamble, line 1"):
        kernel.call("vector", (0, 0))


def test_checked_mode_tells_a_tensor_from_a_method_of_its_name(runtime):
    request = [("data", rk.Tensor("i4", 1)), ("at", "i4")]
    body = "reply = *request.data.data() + request.data(request.at);"
    actor = rk.Actor({"go": rk.Handler(body, request=request, reply="i4")})
    kernel, data = runtime.launch(actor, checked=True), runtime.array([1, 20], "i4")
    assert kernel.call("go", (data, 1)) == 21
    with pytest.raises(rk.HandlerError, match="out of bounds"):
        kernel.call("go", (data, 2))
