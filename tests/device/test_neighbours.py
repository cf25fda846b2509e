"""Other GPU libraries work in the same process. How long they take is for `bench neighbours`."""

import importlib.util

import pytest
from helpers import ROOT, run_python

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ["torch", "cupy", "jax"])),
        reason="needs PyTorch, CuPy and JAX",
    ),
]


def test_pytorch_cupy_and_jax_work_beside_kernels(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench.neighbours import measure

    # Each process checks its own answers, and fails the test by raising or by not finishing.
    one, many, idle = measure([(1, "busy"), (32, "busy"), (32, "idle")])
    assert one.keys() == many.keys() == idle.keys()
    assert "JAX: first use of a function" in one


def test_unleased_kernels_graph_capture_and_foreign_writes():
    run_python(
        """
        import torch
        from concurrent.futures import ThreadPoolExecutor

        x = torch.zeros(4, dtype=torch.int32, device="cuda")
        peek = rk.Actor({"peek": rk.Handler("reply = *(int*)request;", request="u8", reply="i4")})
        with rk.Runtime("cuda") as runtime:
            # With no lease, whatever waits for an idle GPU goes inside `paused`.
            kernels = [runtime.launch(peek, lease=None, idle=None) for _ in range(32)]
            with runtime.paused():
                x.add_(1).cumsum(0).sum().item()
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
            # The kernel never leaves here, so only its acquire keeps L1 from being stale.
            for value in range(2, 200):
                x.add_(1)
                torch.cuda.current_stream().synchronize()
                assert kernels[0].call("peek", x.data_ptr()) == value
            for kernel in kernels:
                kernel.terminate()

            def whole_life():
                kernel = runtime.launch(counter, state={"total": 1}, idle=0)
                kernel.update({"total": kernel.call("add", 1) + kernel.snapshot()["total"]})
                assert kernel.call("add", 0) == 4
                kernel.terminate()
                runtime._backend.trim()

            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph), ThreadPoolExecutor(1) as pool:
                x.add_(1)
                pool.submit(whole_life).result()
                whole_life()
                x.add_(1)
            graph.replay()
            assert x.tolist() == [201] * 4
        """
    )
