import functools
import inspect
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import ROOT
from hypothesis import HealthCheck, settings

import ringkernel as rk
from ringkernel._compiled import schedules
from ringkernel._device.backend import Backend
from ringkernel._device.select import select_backend

# Subprocesses get the same helpers, and keep compiled code out of the user's own cache.
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests"), *filter(None, sys.path[1:])])
os.environ.setdefault("RINGKERNEL_CACHE_DIR", str(ROOT / "build" / "test-cache"))
os.environ.pop("RINGKERNEL_BACKEND", None)
# Or else each of the suite's many processes would compile the package afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile(
    "ringkernel",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("ringkernel")


def pytest_addoption(parser):
    parser.addoption(
        "--as-card",
        help="run on the GPU as another card would: sm_89, and then ',display' or ',wsl2'",
    )
    parser.addoption(
        "--relaunch-after-allocating",
        action="store_true",
        help="for compute-sanitizer, which knows only the memory that was there at a launch",
    )


def pytest_configure(config):
    if card := config.getoption("--as-card"):
        os.environ["RINGKERNEL_AS_CARD"] = card


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test that needs a kernel with no lease cannot run beside a display."""
    try:
        return (yield)
    except (AssertionError, rk.LaunchError) as error:  # The first is from a process of the test's.
        if re.search(r"a display watchdog on .* not None", str(error)) and has_a_watchdog():
            pytest.skip("needs lease=None, which a display watchdog does not allow")
        raise


def has_a_watchdog():
    return rk.is_cuda_available() and select_backend("cuda", 0).describe()["display_watchdog"]


@pytest.fixture(autouse=True)
def _relaunch_after_allocating(request, monkeypatch):
    if not request.config.getoption("--relaunch-after-allocating"):
        return
    allocate = Backend.allocate

    def allocate_and_relaunch(self, *arguments, **options):
        resource = allocate(self, *arguments, **options)
        with self.residents.paused(None):
            return resource

    monkeypatch.setattr(Backend, "allocate", allocate_and_relaunch)


@pytest.fixture(autouse=True)
def _schedule_afresh(request, monkeypatch):
    """The cache's key cannot know of a test that patches the scheduler or watches it."""
    may_patch = "monkeypatch" in inspect.signature(request.function).parameters
    if may_patch or request.path.parent.name == "lowering":
        monkeypatch.setattr(schedules, "remembered", lambda key, build: build())


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not rk.is_cuda_available():
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture(params=["persistent", "event"])
def mode(request):
    return request.param


@pytest.fixture
def runtime(backend):
    with rk.Runtime(backend) as runtime:
        yield runtime


@pytest.fixture
def launch(runtime, mode):
    """Launches on every backend, in every mode."""
    return functools.partial(runtime.launch, mode=mode)


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory() as folder:  # It must be short.
        yield Path(folder, "socket")
