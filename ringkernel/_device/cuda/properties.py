"""What a GPU can do, and what follows from that for a launch."""

import os
from dataclasses import dataclass

from ..._compiler.plan import Sync
from ..._core.errors import LaunchError
from ..load_spec import LoadSpec
from .driver import api, call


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

    def automatic_mode(self) -> tuple[str, str]:
        if self.wsl2:
            return "event", "under WSL2 the Windows driver model (WDDM) schedules the GPU"
        if not self.cooperative_launch:
            return "event", f"{self.name} has no cooperative launch"
        return "persistent", f"{self.name} supports cooperative launch"

    def automatic_sync(self) -> Sync:
        return "cooperative" if self.cooperative_launch else "software"

    def grid_blocks(self) -> int:
        """A block on each multiprocessor but a few, which are left for everything else."""
        return max(1, self.multiprocessors - max(2, self.multiprocessors // 32))

    def check(self, spec: LoadSpec) -> None:
        if spec.persistent and not self.cooperative_launch:
            raise LaunchError(f"{self.name} has no cooperative launch: use mode='event'")
        if spec.sync == "cooperative" and not self.cooperative_launch:
            raise LaunchError(f"{self.name} has no cooperative launch: use sync='software'")
        if spec.lease is None and self.display_watchdog:
            raise LaunchError(
                f"a display watchdog on {self.name} kills a kernel that runs for seconds: "
                "lease=None cannot be used"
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
    return Device(
        name=call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode(),
        architecture=10 * major + minor,
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        max_shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        cooperative_launch=bool(attribute("COOPERATIVE_LAUNCH")),
        mapped_memory=bool(attribute("CAN_MAP_HOST_MEMORY")),
        display_watchdog=bool(attribute("KERNEL_EXEC_TIMEOUT")),
        wsl2="microsoft" in os.uname().release.lower() or os.path.exists("/dev/dxg"),
    )
