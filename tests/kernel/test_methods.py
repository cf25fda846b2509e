import collections
import gc
import inspect
import pickle
import sys
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from described import PROBLEM, X, actor, check_methods, problems_of
from helpers import import_torch

import ringkernel as rk
from ringkernel._core.signature import Signature
from ringkernel._kernel import methods as methods_module
from ringkernel._kernel.codec import to_array


@pytest.fixture
def kernel(runtime):
    return runtime.launch(actor, name="k")


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        yield Path(folder, "socket")


def test_a_kernel_has_each_handler_as_a_function(launch):
    kernel = launch(pickle.loads(pickle.dumps(actor)), name="k")
    check_methods(kernel)


def test_each_instance_has_methods_of_its_own(runtime):
    kernel = runtime.launch(actor, name="k", instances=3)
    check_methods(kernel[1])
    assert [kernel[n].methods.add(n + 1) for n in (0, 2, 2)] == [1, 3, 6]
    with pytest.raises(rk.MessageError, match="has 3 instances"):
        kernel.methods.add(1)


def test_a_client_has_the_kernels_signatures_and_problems(kernel, path):
    with kernel.serve(path), rk.connect(path) as client:
        check_methods(client)
        check_methods(client[0])
        with pytest.raises(AttributeError, match="does not serve 'fill'"):
            client[0].methods.fill  # noqa: B018


def test_a_request_may_refer_to_an_array_on_the_device(runtime, kernel):
    buffer = runtime.zeros(3, "f4")
    assert kernel.methods.fill(buffer, 2.0) is None
    kernel.methods.fill(value=np.int8(3), array=buffer)
    assert buffer.read().tolist() == [5, 0, 0]


def test_arguments_that_are_already_right_never_reach_python(kernel, monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("it took the slow path")

    monkeypatch.setattr(methods_module.Function, "request_for", refuse)
    monkeypatch.setattr(methods_module.Function, "result_for", refuse)
    monkeypatch.setattr(sys.modules["ringkernel._kernel.codec"], "to_array", refuse)
    methods, big = kernel.methods, np.arange(1000.0)
    assert methods.pair(X, np.array(True))[1] == 6
    assert methods.pair(flag=False, x=X)[1] == 0
    assert methods.nested([X, {"k": 2}], **{"input.1": 3})["count"] == 3
    assert methods.only((X,)) is not None
    assert methods.large(1, big)[1].tolist() == (big + 1).tolist()
    assert kernel.call("pair", (X, True))["total"] == 6
    assert kernel.submit("large", (1, big)).result()["values"][-1] == 1000
    assert (methods.turn(), methods.turn(1.5), methods.mixed(1j)[2]) == (1j, 1.5, np.inf)
    assert methods.mixed(True, both={"n": True, "on": 0}, gain=np.float32(2))[2:] == (2, 1, False)
    assert methods.mixed(np.complex128(1j), gain=np.int64(3))[:3:2] == (1j, 3)


def test_a_default_that_does_not_fit_fails_only_the_calls_that_need_it():
    handler = actor.handlers["pair"]
    signature = handler._signature._replace(defaults=(("x", None),))
    function = methods_module.Functions("k", {"pair": handler._described(signature, ())})["pair"]
    assert function.request_for(X, True)[0] is X
    assert str(function.for_inspect) == "(x=None, *, flag)"
    with pytest.raises(rk.MessageError, match=r"the default of 'x' must be float32\[4\], not None"):
        function.request_for(flag=True)


def test_signatures_survive_pickling_with_defaults_or_from_before_them():
    assert pickle.loads(pickle.dumps(actor)) == actor
    old = b"\x80\x02cringkernel._core.signature\nSignature\n)N\x86\x81."
    assert pickle.loads(old) == Signature((), None, ())


def test_a_timer_says_what_to_do_about_defaults(kernel):
    with pytest.raises(rk.MessageError, match=r"def timed_turn\(self\): self.turn\(\)"):
        kernel.every(1, "turn")


@pytest.mark.parametrize("value", [0, -3, 2**24 + 1, 2**53, 2**53 + 2**29 + 1, -(2**63), 2**70])
def test_an_int_for_a_float_is_rounded_as_the_conversion_rounds_it(kernel, value):
    sent = kernel.methods.nested((np.ones(4, "f4"), {"k": value}), None, 0)["scaled"][0]
    assert sent.tolist() == [to_array(np.dtype("f4"), value, "")] * 4


def test_the_padding_of_a_record_is_sent_as_zeros(kernel):
    kernel.methods.large(-1, np.full(1000, -1.0))
    kernel.methods.pair(np.full(4, -1, "f4"), True)
    assert kernel.methods.padding(1, 2.0, 3).tolist() == [1, *[0] * 14, 64, 3, *[0] * 7]


def test_other_containers_and_arrays_are_converted(kernel):
    point = collections.namedtuple("point", "x options")
    first = point(np.arange(8)[::2], collections.OrderedDict(k=np.float64(2)))
    assert kernel.methods.nested(first, None, np.uint8(1))["scaled"][0].tolist() == [0, 4, 8, 12]
    assert kernel.methods.pair(X[::-1], 1)[0].tolist() == [6, 4, 2, 0]


def test_tensors_on_the_host_are_arguments(kernel):
    x = import_torch().arange(4.0)
    assert kernel.methods.pair(x, x[1] > 0)[1] == 6
    assert kernel.methods.only((x,))[0].tolist() == [0, -1, -2, -3]


def test_results_are_the_callers_own(kernel):
    first, second = (kernel.methods.pair(n * X, True)[0] for n in (1, 2))
    record = kernel.call("pair", (3 * X, True))
    kernel.methods.pair(4 * X, True)
    assert (first[1], second[1], record["twice"][1]) == (2, 4, 6)
    assert first.flags.writeable


def test_threads_may_share_a_method(kernel):
    pair = kernel.methods.pair
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: pair(n * X, True)[1], range(200))
        assert list(totals) == [6 * n for n in range(200)]


def test_calls_keep_no_references(kernel):
    x, methods = X.copy(), kernel.methods
    before = sys.getrefcount(x), sys.getrefcount(kernel)
    for _ in range(3):
        results = [methods.pair(x, True), methods.pair(x, 1), methods.only([x])]
        results += [methods.nested((x, {"k": 1}), None, 2)["scaled"], [methods.join(x, 1)["tail"]]]
        assert [sys.getrefcount(result[0]) for result in results] == [2] * 5
    assert (sys.getrefcount(x), sys.getrefcount(kernel)) == before


def test_methods_keep_a_kernel_alive_and_no_longer(runtime):
    gc.disable()
    try:
        kernel = runtime.launch(actor)
        alive, add = weakref.ref(kernel), kernel.methods.add
        del kernel
        assert add(2) == 2
        del add
        assert alive() is None
    finally:
        gc.enable()


def test_a_terminated_kernel_refuses_its_methods(kernel):
    methods = kernel.methods
    kernel.terminate()
    with pytest.raises(rk.KernelTerminatedError):
        methods.pair(X, True)


def test_methods_describe_themselves(kernel):
    methods = kernel.methods
    assert dir(methods) == sorted(actor.handlers)
    assert repr(methods).startswith("<Methods of kernel 'k': add(request: int64) -> int64; clear()")
    assert repr(methods.pair) == "<Method pair(x: float32[4], flag: bool) -> (float32[4], float64)>"
    assert (methods.pair.__name__, str(inspect.signature(methods.pair))) == ("pair", "(x, flag)")
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(methods)


def test_a_reload_may_change_the_problems_and_not_the_signature(kernel, path):
    def with_pair(signature, problems):
        pair = actor.handlers["pair"]._described(signature, problems)
        return rk.Actor({**actor.handlers, "pair": pair}, state=actor.state)

    signature = actor.handlers["pair"]._signature
    with pytest.raises(rk.LaunchError, match="the signature of 'pair'"):
        kernel.reload(with_pair(signature._replace(result=signature.result[::-1]), ()))
    with pytest.raises(rk.LaunchError, match=r"default of 'flag' in 'pair' is absent .* True"):
        kernel.reload(with_pair(signature._replace(defaults=(("flag", True),)), ()))
    with kernel.serve(path):
        assert PROBLEM in problems_of(kernel)[0]
        kernel.reload(with_pair(signature, ("", "it has moved")))
        with rk.connect(path) as client:
            assert all("it has moved" in text for text in problems_of(kernel) + problems_of(client))
