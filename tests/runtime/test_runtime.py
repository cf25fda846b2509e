import contextlib
import gc
import time
import weakref

import numpy as np
import pytest
from actors import amplifier, counter
from helpers import eventually, run_python

import ringkernel as rk
from ringkernel._device.cuda import driver
from ringkernel._runtime.registry import Registry


def test_kernels_are_found_by_name(runtime, backend):
    first, second = runtime.launch(counter, name="first"), runtime.launch(counter)
    second.call("add", 1)
    assert runtime.backend == backend
    assert runtime.list_kernels() == ["first", second.name]
    assert runtime.get_kernel("first") is first
    assert [status.handled for status in runtime.metrics().values()] == [0, 1]
    first.terminate()
    with pytest.raises(KeyError, match="no kernel is named 'first'"):
        runtime.get_kernel("first")
    assert runtime.launch(counter, name="first").call("add", 2) == 2


def test_a_name_in_use_is_refused_unless_it_is_to_be_replaced(runtime):
    old = runtime.launch(counter, name="k")
    with pytest.raises(rk.LaunchError, match="replace=True"):
        runtime.launch(amplifier, name="k")
    with pytest.raises(rk.CompileError):
        runtime.launch(rk.Actor({"go": rk.Handler("?")}), name="k", replace=True)
    queued = old.submit("add", 1)
    new = runtime.launch(amplifier, name="k", replace=True)
    assert (queued.result(0), old.status().state) == (1, "terminated")
    assert runtime.get_kernel("k") is new


def test_a_dropped_handle_ends_its_kernel_unless_it_has_a_name(runtime):
    runtime.launch(counter, name="kept").send("add", 5)
    future = runtime.launch(counter).submit("add", 3)
    assert future.result() == 3
    del future
    gc.collect()
    eventually(lambda: len(runtime._backend.residents.all()) == 1)
    assert runtime.list_kernels() == ["kept"]
    assert runtime.get_kernel("kept").call("add", 0) == 5


def test_shutdown_drains_and_ends_every_kernel(backend):
    with rk.Runtime(backend) as runtime:
        kernel = runtime.launch(counter, active=False)
        future = kernel.submit("add", 1)
    runtime.shutdown()
    assert (future.result(0), kernel.status().state, runtime.list_kernels()) == (
        1,
        "terminated",
        [],
    )
    with pytest.raises(rk.LaunchError, match="shut down"):
        runtime.launch(counter)


def test_paused_keeps_every_kernel_off_the_device_and_loses_nothing(runtime, launch, backend):
    with rk.Runtime(backend) as other:
        kernels = [launch(counter, lease=None, idle=None), other.launch(counter)]
        asleep = launch(counter, active=False)
        with runtime.paused():
            with runtime.paused():
                kernels.append(launch(counter))
            futures = [kernel.submit("add", 1) for kernel in (*kernels, asleep)]
            time.sleep(0.03)
            assert not any(kernel.status().resident for kernel in kernels)
            assert not any(future.done() for future in futures)
            assert kernels[0].snapshot() == {"total": 0}
        assert [future.result() for future in futures[:3]] == [1, 1, 1]
        assert asleep.status().queued == 1


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"capacity": 0}, "capacity must be from 1 to 65,536"),
        ({"capacity": 10**12}, "not 1,000,000,000,000"),
        ({"capacity": 2.5}, "whole number"),
        ({"threads": 100}, "multiple of 32"),
        ({"threads": 2048}, "from 32 to 1,024"),
        ({"blocks": 0}, "blocks must be"),
        ({"blocks": 60_000}, r"\d+ blocks.* not 60,000"),
        ({"lease": 0}, "lease must be"),
        ({"idle": float("nan")}, "idle must be"),
        ({"mode": "fast"}, "mode must be"),
        ({"name": ""}, "name must be"),
    ],
    ids=str,
)
def test_a_bad_option_is_refused_with_its_limit(runtime, options, complaint):
    eventually(lambda: not runtime._backend.residents.all())  # An earlier test's may be leaving.
    with pytest.raises(rk.LaunchError, match=complaint):
        runtime.launch(counter, **options)
    assert not runtime._backend.residents.all()


def test_an_unknown_built_in_and_too_much_shared_memory_are_refused(runtime):
    with pytest.raises(rk.LaunchError, match="'echo', 'vector_add'"):
        runtime.launch("eco")
    with pytest.raises(rk.LaunchError, match="400,000 bytes of shared memory"):
        runtime.launch(rk.Actor(counter.handlers, shared=("f4", 100_000)))


def test_more_kernels_than_can_be_resident_are_refused(runtime):
    kernels = [runtime.launch(counter, name=f"k{n}", idle=0.001) for n in range(128)]
    with pytest.raises(rk.LaunchError, match="128 persistent kernels"):
        runtime.launch(counter)
    kernels[0] = runtime.launch(counter, name="k0", replace=True)
    kernels.append(runtime.launch(counter, mode="event"))
    assert [kernel.call("add", n) for n, kernel in enumerate(kernels)] == list(range(129))


def test_a_refused_launch_never_touches_the_next_kernels_memory(runtime, monkeypatch):
    monkeypatch.setattr("ringkernel._device.backend.MAX_KERNELS", 0)
    with pytest.raises(rk.LaunchError) as kept:
        runtime.launch(counter)
    kernel = runtime.launch(counter, mode="event")
    fitted = kernel.call("tick", 20_000)
    del kept
    gc.collect()
    assert kernel.call("tick", 5) == 0
    assert [kernel.receive(0)[1] for _ in range(fitted)] == list(range(fitted))


@pytest.mark.gpu
def test_blocks_that_other_kernels_leave_no_room_for_are_refused():
    big = rk.Actor({"go": rk.Handler("reply = 1;", reply="i4")}, shared=("u1", 40_000))
    with rk.Runtime("cuda") as runtime:
        half = runtime._backend.multiprocessors // 2 + 1
        first = runtime.launch(big, threads=1024, blocks=half)
        with pytest.raises(rk.LaunchError, match=r"multiprocessors, and \d other kernels keep"):
            _ = [runtime.launch(big, threads=1024, blocks=half) for _ in range(3)]
        assert first.call("go") == 1


def test_without_a_gpu_auto_warns_and_cuda_refuses():
    run_python(
        """
        assert (rk.is_cuda_available(), rk.cuda_device_count()) == (False, 0)
        with pytest.warns(RuntimeWarning, match="CPU backend"):
            assert rk.Runtime().backend == "cpu"
        with pytest.raises(rk.BackendUnavailableError, match="no GPU"):
            rk.Runtime("cuda")
        """,
        CUDA_VISIBLE_DEVICES="",
    )


def test_a_broken_driver_is_an_error_with_its_cause(monkeypatch):
    def fail(name, *_):
        raise driver.DriverError(name, 803)

    driver.api()  # Its import needs the real CDLL.
    monkeypatch.setattr(driver.ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(driver, "explain", "error {}".format)
    monkeypatch.setattr(driver, "call", fail)
    assert not rk.is_cuda_available()
    with pytest.raises(rk.BackendUnavailableError, match="cuInit failed: error 803"):
        rk.Runtime("auto")


def test_the_environment_sets_the_default_backend(monkeypatch, recwarn):
    monkeypatch.setenv("RINGKERNEL_BACKEND", "cpu")
    assert rk.Runtime().backend == "cpu"
    assert not recwarn
    monkeypatch.setenv("RINGKERNEL_BACKEND", "gpu")
    with pytest.raises(ValueError, match="RINGKERNEL_BACKEND must be"):
        rk.Runtime()


def test_a_device_that_is_not_there_is_refused(backend):
    with pytest.raises(rk.BackendUnavailableError, match="99"):
        rk.Runtime(backend, device=99)


def test_runtimes_on_both_backends_give_the_same_answer(runtime):
    x = np.random.default_rng(0).random(16)
    with rk.Runtime("cpu") as reference:
        a, b = (
            r.launch(amplifier, state={"gain": 0.3}).call("scale", x) for r in (runtime, reference)
        )
    assert np.array_equal(a, b)


def test_a_closed_runtime_lets_go_of_its_kernels(backend):
    with rk.Runtime(backend) as runtime:
        life = weakref.ref(runtime.launch(counter, name="kept")._life)
    eventually(lambda: (gc.collect(), life() is None)[1])
    assert runtime.list_kernels() == []


def test_a_handle_may_go_while_the_kernels_are_being_listed():
    doomed = []

    class Name(str):
        def __hash__(self):
            doomed.clear()  # As the garbage collector might, at this moment.
            return super().__hash__()

    registry, kept, going = Registry(contextlib.nullcontext(), lambda _: False), {1}, {2}
    registry.add(Name("kept"), kept, was_named=True)
    registry.add("going", going, was_named=False)
    doomed.append(going)
    del going
    assert registry.all() == {"kept": {1}}
