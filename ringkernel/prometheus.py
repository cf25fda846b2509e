"""A runtime's metrics, for prometheus-client."""

import typing as _typing
import weakref as _weakref
from collections.abc import Callable as _Callable
from collections.abc import Iterator as _Iterator

from ._kernel.status import State as _State
from ._kernel.status import Status as _Status
from ._runtime.runtime import Runtime as _Runtime

try:
    from prometheus_client import core as _core
    from prometheus_client import registry as _registry
except ImportError:
    raise ImportError("this needs prometheus-client: install the `prometheus` extra") from None

__all__ = ["Collector"]

# By field of Status.
_COUNTERS = {
    "handled": "Messages that the kernel has finished, the failed ones too.",
    "failed": "Messages that have failed.",
    "dropped": "Emitted values that found their ring full, and values sent with no route.",
    "launches": "Leases.",
    "restarts": "Times that the kernel has been restored after losing its device.",
    "lost": "Handled messages that the checkpoints it was restored from lacked.",
}
_GAUGES = {
    "queued": "Messages accepted and not finished.",
    "resident": "Whether the kernel is on its device.",
    "device": "The number of the kernel's device.",
}
_HANDOVERS: dict[str, tuple[str, _Callable[[_Status], float]]] = {
    "longest_away_seconds": (
        "The longest time between two leases, by the device's clock.",
        lambda status: status.longest_away,
    ),
    "overlapped": (
        "Whether each lease is placed before the last one ends.",
        lambda status: status.handover == "overlapped",
    ),
}
_MEMORY = ("device", "mapped", "spare")


class Collector(_registry.Collector):
    """Reads `runtime.metrics()` and `runtime.memory()` at each scrape, and costs nothing between.

    The names of its metrics start with `prefix`. It does not keep the runtime alive.
    """

    def __init__(self, runtime: _Runtime, *, prefix: str = "ringkernel") -> None:
        if not isinstance(runtime, _Runtime):
            raise TypeError(f"a Collector takes a Runtime, not {type(runtime).__name__}")
        self._runtime, self._prefix = _weakref.ref(runtime), prefix

    def collect(self) -> _Iterator[_core.Metric]:
        runtime, prefix = self._runtime(), self._prefix
        statuses = runtime.metrics() if runtime else {}
        kinds = (_COUNTERS, _core.CounterMetricFamily), (_GAUGES, _core.GaugeMetricFamily)
        for fields, kind in kinds:
            for field, meaning in fields.items():
                family = kind(f"{prefix}_kernel_{field}", meaning, labels=["kernel"])
                for name, status in statuses.items():
                    family.add_metric([name], getattr(status, field))
                yield family

        for name, (meaning, read) in _HANDOVERS.items():
            family = _core.GaugeMetricFamily(f"{prefix}_kernel_{name}", meaning, labels=["kernel"])
            for kernel, status in statuses.items():
                family.add_metric([kernel], read(status))
            yield family

        states = _core.GaugeMetricFamily(
            f"{prefix}_kernel_state", "1 for the state that it is in.", labels=["kernel", "state"]
        )
        for name, status in statuses.items():
            for state in _typing.get_args(_State):
                states.add_metric([name, state], status.state == state)
        yield states

        memory = _core.GaugeMetricFamily(
            f"{prefix}_buffer_bytes", "The pool of buffers.", labels=["device", "kind"]
        )
        for device, usage in (
            [(n, runtime.memory(device=n)) for n in runtime.devices] if runtime else []
        ):
            for place in _MEMORY:
                memory.add_metric([str(device), place], getattr(usage, f"{place}_bytes"))
        yield memory
