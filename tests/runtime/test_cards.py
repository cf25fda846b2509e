"""Small cards, displays, WSL2 and old drivers: what is chosen for them, and what is refused."""

import dataclasses
import types

import numpy as np
import pytest
from actors import counter
from helpers import eventually, run_python
from nn_helpers import assert_close, mlp, mlp_weights, run_mlp
from ops_helpers import normal

import ringkernel as rk
from ringkernel._compiler.plan import plan_launch
from ringkernel._device.cuda import image
from ringkernel._device.cuda.properties import Device, as_chosen
from ringkernel._device.load_spec import LoadSpec
from ringkernel._device.select import select_backend

DESKTOP = Device("a GPU", 89, 24, 99 << 10, True, True, display_watchdog=True, wsl2=False)


def test_auto_picks_event_mode_where_persistence_is_not_supported():
    assert DESKTOP.automatic_mode()[0] == "persistent"
    for change, reason in (
        ({"wsl2": True}, "WSL2"),
        ({"cooperative_launch": False}, "cooperative"),
    ):
        mode, why = dataclasses.replace(DESKTOP, **change).automatic_mode()
        assert (mode, reason in why) == ("event", True)


def test_what_a_device_cannot_keep_resident_is_refused():
    with pytest.raises(rk.LaunchError, match="display watchdog"):
        DESKTOP.check(LoadSpec.of(plan_launch(counter, lease=None, idle=None)))
    with pytest.raises(rk.LaunchError, match="mode='event'"):
        dataclasses.replace(DESKTOP, cooperative_launch=False).check(
            LoadSpec.of(plan_launch(counter))
        )


@pytest.mark.parametrize("lease", [None, 60])
def test_a_long_lease_is_refused_under_a_watchdog_and_where_launches_block(lease):
    blocking = dataclasses.replace(DESKTOP, display_watchdog=False, launches_block=True)
    spec = LoadSpec.of(plan_launch(counter, lease=lease))
    for device, words in [(DESKTOP, "at most 1 s"), (blocking, "would hang")]:
        with pytest.raises(rk.LaunchError, match=words):
            device.check(spec)
        device.check(dataclasses.replace(spec, lease=1))
    blocking.check(dataclasses.replace(spec, persistent=False))


@pytest.mark.gpu
def test_with_blocking_launches_a_kernel_is_event_driven_and_says_why():
    code = """
        with rk.Runtime("cuda") as runtime:
            kernel = runtime.launch(counter, idle=None)
            assert [kernel.call("add", 1) for _ in range(200)] == list(range(1, 201))
            assert kernel.map("add", np.ones(5000, "i8"))[-1] == kernel.snapshot()["total"] == 5200
            print(kernel.status().mode, kernel.status().mode_reason)
            with pytest.raises(rk.LaunchError, match="would hang|watchdog"):
                runtime.launch(counter, mode="persistent", lease=None, idle=None)
    """
    assert run_python(code, CUDA_LAUNCH_BLOCKING="1").startswith("event with CUDA_LAUNCH_BLOCKING")


@pytest.mark.gpu
def test_a_stream_that_is_flushed_after_each_launch_works_as_any_other():
    code = """
        with rk.Runtime("cuda") as runtime:
            assert "WSL2" in runtime.launch(counter).status().mode_reason
            for mode in ("event", "persistent"):
                kernel = runtime.launch(counter, mode=mode)
                kernel.update({"total": 1000})
                assert [kernel.call("add", 1) for _ in range(200)] == list(range(1001, 1201))
    """
    device = select_backend("cuda", 0).device
    if device.architecture < 89 or device.multiprocessors < 24:
        pytest.skip("needs a GPU that can act as sm_89")
    run_python(code, RINGKERNEL_AS_CARD="sm_89,wsl2")


def test_a_larger_gpu_can_take_the_limits_of_sm_89():
    h100 = Device("H100", 90, 132, 227 << 10, True, True, display_watchdog=False, wsl2=False)
    small = as_chosen(h100, "sm_89, display")
    assert small == dataclasses.replace(DESKTOP, name="H100 as sm_89", architecture=90, acts_as=89)
    shapes = [(1024, 0), (32, 40 << 10), (32, 0)]
    assert [small.blocks_that_fit(32, *shape) for shape in shapes] == [1, 2, 24]
    assert (as_chosen(h100, ""), h100.blocks_that_fit(32, 1024, 0)) == (h100, 32)
    with pytest.raises(ValueError, match="RINGKERNEL_AS_CARD"):
        as_chosen(h100, "sm_89,fast")
    with pytest.raises(rk.BackendUnavailableError, match="too old"):
        as_chosen(dataclasses.replace(h100, architecture=86), "sm_89")


def test_default_grids_take_what_is_left_and_leave_room(monkeypatch):
    actor = rk.Actor(
        {"size": rk.Handler("if (ctx.leader()) reply = ctx.size();", reply="i4", scope="grid")}
    )
    with rk.Runtime("cpu") as runtime:
        backend = runtime._backend
        eventually(lambda: not backend.residents.all())
        monkeypatch.setattr(backend, "multiprocessors", 24)
        monkeypatch.setattr(
            backend, "limits", backend.limits._replace(grid_blocks=backend.leaving_room(24))
        )
        kernels = [runtime.launch(actor, threads=32) for _ in range(2)]
        with pytest.raises(rk.LaunchError, match="need 4 of the device's 24 multiprocessors"):
            runtime.launch(actor, threads=32, blocks=4)
        kernels += [runtime.launch(actor, threads=32) for _ in range(2)]
        assert [kernel.call("size") // 32 for kernel in kernels] == [16, 5, 2, 1]
        with pytest.raises(rk.LaunchError, match="4 other kernels keep 24"):
            runtime.launch(actor, threads=32)


@pytest.mark.gpu
def test_several_large_models_share_a_gpu():
    weights, x = mlp_weights(0, 512, 2048, 2048, 64), normal(0, (512,))
    with rk.Runtime("cuda") as runtime:
        kernels = [runtime.launch(mlp(weights)) for _ in range(3)]
        assert sum(kernel.blocks for kernel in kernels) <= runtime._backend.multiprocessors
        for kernel in kernels:
            assert_close(kernel.call("forward", x), run_mlp(weights, x))


def test_a_driver_that_cannot_tell_a_functions_parameters_is_named():
    class Kernel:
        @property
        def arguments_info(self):
            raise NotImplementedError

    with pytest.raises(rk.BackendUnavailableError, match=r"CUDA 12\.4 or later"):
        image._parameter_sizes(Kernel())
    assert image._parameter_sizes(types.SimpleNamespace(arguments_info=[np.zeros(8)])) == [8]
