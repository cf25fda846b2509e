"""Show devices, versions and the mode that 'auto' picks, and run a self-test."""

import argparse
import importlib.metadata
import platform
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import __version__
from .._compiler import cache, host, nvrtc
from .._core.errors import RingKernelError
from .._device.cuda import driver
from .._device.cuda.properties import query_device
from .._runtime.runtime import Runtime
from . import options

add_arguments = options.add_device


def _or_why_not(find: Callable[[], str]) -> str:
    try:
        return find()
    except (RingKernelError, importlib.metadata.PackageNotFoundError) as error:
        return f"unavailable: {error}"


def _driver_version() -> str:
    if reason := driver.why_absent():
        return f"unavailable: {reason}"
    return f"CUDA {driver.format_version(driver.call('cuDriverGetVersion'))}"


def _nvrtc_version() -> str:
    found = nvrtc.load()
    return f"{found.version[0]}.{found.version[1]} ({found.library})"


def _self_test(runtime: Runtime) -> bool:
    """A short and a long message, before and after the kernel has left and come back."""
    kernel = runtime.launch("vector_add")
    right = True
    for length in (3, 50_000):
        a, b = np.random.default_rng(length).random((2, length), dtype="f4")
        right &= np.array_equal(kernel.call("vector_add", (a, b), timeout=10), a + b)
        kernel.deactivate(timeout=10)
        queued = kernel.submit("vector_add", (a, a), timeout=10)
        kernel.activate()
        right &= np.array_equal(queued.result(10), a + a)
    return right


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    report: dict[str, Any] = {
        "ok": False,
        "versions": {
            "ringkernel": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "cuda-bindings": _or_why_not(lambda: importlib.metadata.version("cuda-bindings")),
            "driver": _or_why_not(_driver_version),
            "nvrtc": _or_why_not(_nvrtc_version),
            "c++": _or_why_not(lambda: host.compiler()[1]),
        },
        "cache": str(cache.cache_dir()),
        "devices": [vars(query_device(n)) for n in range(driver.cuda_device_count())],
        "backend": None,
        "mode": None,
        "mode_reason": None,
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # The report says if there is no GPU.
            runtime = Runtime(arguments.backend, device=arguments.device)
        with runtime:
            report["backend"] = runtime.backend
            report["mode"], report["mode_reason"] = runtime._backend.automatic_mode()
            report["ok"] = _self_test(runtime)
        report["self_test"] = "passed" if report["ok"] else "failed: a wrong answer"
    except RingKernelError as error:
        report["self_test"] = f"failed: {error}"
    return report


def describe(report: dict[str, Any]) -> str:
    rows = dict(report["versions"])
    for number, device in enumerate(report["devices"]):
        rows[f"GPU {number}"] = (
            f"{device['name']}, sm_{device['architecture']}, {device['multiprocessors']} SMs"
            + (", with a display watchdog" if device["display_watchdog"] else "")
        )
    rows["cache"] = report["cache"]
    if report["backend"]:
        rows["backend"] = report["backend"]
        rows["mode"] = f"{report['mode']}: {report['mode_reason']}"
    rows["self-test"] = report["self_test"]
    return "\n".join(
        f"{name:15}{value}".rstrip().replace("\n", "\n" + " " * 15) for name, value in rows.items()
    )
