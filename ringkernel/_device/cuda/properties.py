"""What a GPU can do, and what follows from that for a launch."""

import os
from dataclasses import dataclass, replace
from typing import Any

from ..._compiler.plan import Sync
from ..._core.errors import BackendUnavailableError, LaunchError
from ..load_spec import LoadSpec
from .driver import api, call

LONGEST_LEASE = 1.0  # Under a watchdog. Windows resets a GPU after two seconds.

# The smallest card of the target architecture, an RTX 4060, and what a multiprocessor of it holds.
_SM_89 = {"acts_as": 89, "multiprocessors": 24, "max_shared_bytes": 99 << 10}
_SM_89_THREADS, _SM_89_BLOCKS, _SM_89_SHARED_BYTES, _RESERVED_BYTES = 1536, 24, 100 << 10, 1 << 10
_SETTINGS = {"display": "display_watchdog", "wsl2": "wsl2"}


@dataclass(frozen=True)
class Device:
    name: str
    architecture: int
    multiprocessors: int
    max_shared_bytes: int
    cooperative_launch: bool
    mapped_memory: bool
    display_watchdog: bool
    wsl2: bool
    launches_block: bool = False
    # Set if it stands in for another card: that one's architecture. Code is compiled for that.
    acts_as: int | None = None

    def automatic_mode(self) -> tuple[str, str]:
        if self.launches_block:
            return (
                "event",
                "with CUDA_LAUNCH_BLOCKING a launch returns only when its kernel has left",
            )
        if self.wsl2:
            return "event", "under WSL2 the Windows driver model (WDDM) schedules the GPU"
        if not self.cooperative_launch:
            return "event", f"{self.name} has no cooperative launch"
        return "persistent", f"{self.name} supports cooperative launch"

    def automatic_sync(self) -> Sync:
        return "cooperative" if self.cooperative_launch else "software"

    def blocks_that_fit(self, found: int, threads: int, shared_bytes: int) -> int:
        """On one multiprocessor. `found` is what the driver says."""
        if not self.acts_as:
            return found
        by_memory = _SM_89_SHARED_BYTES // (shared_bytes + _RESERVED_BYTES)
        return min(found, _SM_89_THREADS // threads, by_memory, _SM_89_BLOCKS)

    def check(self, spec: LoadSpec) -> None:
        if spec.persistent and not self.cooperative_launch:
            raise LaunchError(f"{self.name} has no cooperative launch: use mode='event'")
        if spec.sync == "cooperative" and not self.cooperative_launch:
            raise LaunchError(f"{self.name} has no cooperative launch: use sync='software'")
        is_long = spec.lease is None or spec.lease > LONGEST_LEASE
        if is_long and self.display_watchdog:
            raise LaunchError(
                f"a display watchdog on {self.name} kills a kernel that runs for seconds: "
                f"lease must be at most {LONGEST_LEASE:g} s, not {spec.lease}"
            )
        if is_long and self.launches_block and spec.persistent:
            raise LaunchError(
                "with CUDA_LAUNCH_BLOCKING a launch returns only when its kernel has left, so "
                f"lease={spec.lease} would hang: use mode='event', or unset that variable"
            )
        self.check_shared(spec.shared_bytes)

    def check_shared(self, size: int) -> None:
        if size > self.max_shared_bytes:
            raise LaunchError(
                f"it needs {size:,} bytes of shared memory, and a block on {self.name} can have "
                f"{self.max_shared_bytes:,}"
            )


def query_device(ordinal: int) -> Device:
    handle = call("cuDeviceGet", ordinal)

    def attribute(name: str) -> int:
        which = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", which, handle))

    major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    device = Device(
        name=call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode(),
        architecture=10 * major + minor,
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        max_shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        cooperative_launch=bool(attribute("COOPERATIVE_LAUNCH")),
        mapped_memory=bool(attribute("CAN_MAP_HOST_MEMORY")),
        display_watchdog=bool(attribute("KERNEL_EXEC_TIMEOUT")),
        wsl2="microsoft" in os.uname().release.lower() or os.path.exists("/dev/dxg"),
        launches_block=os.environ.get("CUDA_LAUNCH_BLOCKING", "").strip() not in ("", "0"),
    )
    return as_chosen(device, os.environ.get("RINGKERNEL_AS_CARD", ""))


def as_chosen(device: Device, choice: str) -> Device:
    """The device with another card's limits, if $RINGKERNEL_AS_CARD asks for those."""
    if not choice:
        return device
    card, *settings = (word.strip() for word in choice.split(","))
    if card != "sm_89" or not _SETTINGS.keys() >= set(settings):
        raise ValueError(f"RINGKERNEL_AS_CARD must be as in 'sm_89,display,wsl2', not {choice!r}")
    if (
        any(getattr(device, name) < least for name, least in _SM_89.items() if name != "acts_as")
        or device.architecture < 89
    ):
        raise BackendUnavailableError(f"{device.name} is too old or too small to act as sm_89")
    changes: dict[str, Any] = _SM_89 | {_SETTINGS[word]: True for word in settings}
    return replace(device, name=f"{device.name} as sm_89", **changes)
