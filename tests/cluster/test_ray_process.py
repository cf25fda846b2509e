"""ringkernel.ray in a process of its own: importing it, Ctrl-C, and a Ray that it starts."""

import pytest
from helpers import run_python
from ray_helpers import import_ray

import_ray()


def test_ringkernel_does_not_import_ray_and_says_how_to_get_it():
    run_python("""
        import sys
        assert "ray" not in sys.modules
        sys.modules["ray"] = None
        with pytest.raises(ImportError, match=r"ringkernel\\[ray\\]"):
            import ringkernel.ray
    """)


def test_ctrl_c_never_leaves_a_future_locked():
    run_python("""
        from ringkernel.ray._future import Future
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        future = Future("a message", None, None)
        future.set_result(1)
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4)
                while True:
                    future.result()
            except KeyboardInterrupt:
                assert not future._condition._is_owned()
    """)


def test_with_no_cluster_a_local_ray_starts_on_loopback_and_ends_with_its_last_runtime():
    run_python("""
        import os, ray_helpers, ray, ringkernel.ray
        os.cpu_count = lambda: 2
        first = ringkernel.ray.Runtime("cpu", workers=1)
        with pytest.warns(RuntimeWarning, match="no GPU"):
            second = ringkernel.ray.Runtime()
        with second:
            first.shutdown()
            assert second.launch(counter).call("add", 5) == 5
            ray_helpers.check_keeps_to_loopback()
        assert not ray.is_initialized()
        eventually(lambda: not ray_helpers.scripts() & {"raylet", "gcs_server"})
    """)


@pytest.mark.gpu
def test_a_worker_on_a_gpu_comes_back_from_an_illegal_address():
    run_python("""
        import ray_helpers, ringkernel.ray
        with ringkernel.ray.Runtime() as runtime:
            assert (runtime.backend, runtime.workers) == ("cuda", rk.cuda_device_count())
            kernel = runtime.launch(counter, instances=8)
            kernel.map("add", np.ones(8000, "i8"), instances=np.arange(8000) % 8)
            kernel.checkpoint()
            kernel[0].send("poke", 8)
            eventually(lambda: kernel[0].submit("add", 0).exception())
            assert kernel.broadcast("add", 1).tolist() == [1001] * 8
            assert kernel.status().restarts == 1
            ray_helpers.check_keeps_to_loopback()
    """)


def test_kernels_fault_if_ray_is_shut_down_under_them_and_no_other_ray_starts():
    run_python("""
        import ray_helpers, ray, ringkernel.ray
        kernel = ringkernel.ray.Runtime("cpu").launch(counter)
        ray.shutdown()
        with pytest.raises(rk.DeviceFaultError):
            kernel.call("add", 1)
        eventually(lambda: kernel.status().state == "faulted")
        assert not ray.is_initialized()
    """)


def test_a_runtime_leaves_a_later_ray_alone_and_its_kernels_fault():
    run_python("""
        import ray_helpers, ray, ringkernel.ray
        first = ringkernel.ray.Runtime("cpu")
        ray.shutdown()
        with ray_helpers.two_nodes() as (cluster, _):
            with ringkernel.ray.Runtime("cpu", workers=1) as second:
                kernel = second.launch(counter)
                ray_helpers.reconnect(cluster)
                with pytest.raises(rk.DeviceFaultError, match="Ray was shut down"):
                    kernel.call("add", 1, timeout=PATIENCE)
            first.shutdown()
            assert ray.is_initialized()
    """)


def test_a_kernel_that_faults_on_a_worker_with_two_parts_of_it_leaves_the_rest_running():
    run_python("""
        import os, ray_helpers, ray, ringkernel.ray
        with ringkernel.ray.Runtime("cpu", workers=3, max_restarts=1) as runtime:
            ray.cluster_resources = dict  # There is no room for a new worker.
            kernel = runtime.launch(counter, instances=3)
            shards = kernel._spread.shards
            os.kill(ray_helpers.pid_of(kernel, 0), signal.SIGKILL)
            eventually(lambda: shards[0].restarts and shards[0].is_up)
            # The part that may restart comes before the one that may not.
            class Ordered(set):
                def __iter__(self):
                    return iter(sorted(set.__iter__(self), key=lambda shard: shard.restarts))
            shards[0].link.shards = Ordered(shards[0].link.shards)
            os.kill(ray_helpers.pid_of(kernel, 0), signal.SIGKILL)
            eventually(lambda: kernel.status().state == "faulted" and runtime.workers == 1)
            assert runtime.launch(counter).call("add", 1) == 1
    """)
