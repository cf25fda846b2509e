import re
import time

import numpy as np
import pytest
from helpers import PATIENCE, eventually

import ringkernel as rk
from ringkernel._compiler import nvrtc, plan
from ringkernel._native import WIRE


def test_the_template_targets_sm_89_and_ptx_8():
    assert ".version 8.0\n.target sm_89\n" in rk.RING_KERNEL_PTX_TEMPLATE


def test_the_templates_constants_are_the_wire_formats():
    constants = WIRE | {"kMaxHandlers - 1": WIRE["kMaxHandlers"] - 1}
    lines = re.findall(r"^(.*?)// wire: (.*)$", rk.RING_KERNEL_PTX_TEMPLATE, re.MULTILINE)
    assert len(lines) > 25
    for code, name in lines:
        assert re.findall(r"(?<=[ +\[])\d+\b", code)[-1] == str(constants[name]), name


def test_the_cpu_backend_says_that_ptx_needs_a_gpu():
    with rk.Runtime("cpu") as runtime, pytest.raises(rk.LaunchError, match="PTX needs a GPU"):
        runtime.launch("ptx_echo")


@pytest.mark.gpu
def test_the_template_is_a_ring_kernel_and_needs_no_nvrtc(mode, monkeypatch):
    monkeypatch.setattr(plan, "STAMP_BITS", 4)
    random = np.random.default_rng(0)
    with rk.Runtime("cuda") as runtime:
        monkeypatch.delattr(nvrtc, "load")
        kernel = runtime.launch("ptx_echo", mode=mode, capacity=3, lease=0.001, idle=0.01)
        calls = 0
        while calls < 500 or kernel.status().launches < 10:
            data = random.bytes(random.integers(113))
            assert kernel.call("echo", data, timeout=PATIENCE).tobytes() == data
            calls += 1

        burst = [random.bytes(n % 113) for n in range(300)]
        futures = [kernel.submit("echo", data) for data in burst]
        assert [future.result(PATIENCE).tobytes() for future in futures] == burst

        time.sleep(0.1)
        eventually(lambda: not kernel.status().resident)
        assert kernel.call("echo", b"woken", timeout=PATIENCE).tobytes() == b"woken"

        kernel.deactivate()
        kernel.send("echo", b"one way")
        future = kernel.submit("echo", b"queued")
        time.sleep(0.02)
        assert not future.done()
        kernel.terminate()
        assert future.result(0).tobytes() == b"queued"
        assert kernel.status().failed == 0
