"""The C++ extension. Its source is in _native_src."""

from collections.abc import Callable, Sequence
from mmap import mmap
from typing import Any, final

import numpy as np

# From the headers that the host shares with device code: constants and offsets, and whole structs.
WIRE: dict[str, int]
LAYOUTS: dict[str, np.dtype[Any]]
WIRE_ID: str  # A client and its server must have the same.

def flash_workspace(row_bytes: int, is_backward: bool, /) -> tuple[int, int]:
    """The least that will do, and the most that is of use."""

def gemm_workspace(side: int, /) -> tuple[int, int]:
    """Likewise."""

def lay_out(
    *,
    capacity: int,
    stamp_bits: int,
    inline_request_bytes: int,
    inline_reply_bytes: int,
    has_instances: bool,
    has_clock: bool,
    request_arena_bytes: int,
    reply_buffer_count: int,
    largest_reply_bytes: int,
    emit_capacity: int,
    largest_emit_bytes: int,
) -> tuple[bytes, int]:
    """A wire::Geometry, and the size of its region."""

def cuda_stream(
    driver: Sequence[int],
    context: int,
    streams: tuple[int, int],
    function: int,
    shape: tuple[int, int, int],
    cooperative: bool,
    must_flush: bool,
    /,
) -> object:
    """`driver` is the addresses in CudaDriver; `shape` is blocks, threads and shared bytes."""

def remote_stream(socket: int, /) -> object:
    """A stream that `serve_stream` runs at the far end of the socket, which it takes over."""

def serve_stream(stream: object, socket: int, /) -> None:
    """Takes the stream over, and returns when the socket is closed."""

def stream_is_idle(own: object, other: int, /) -> bool:
    """Asks by way of `own`, from `cuda_stream`. False on an error too."""

def cpu_stream(entry: int, shape: tuple[int, int, int], seed: int, /) -> object: ...
def cpu_launch(entry: int, shape: tuple[int, int, int], parameter: int, seed: int, /) -> int:
    """Runs an ordinary launch on this thread, without the GIL. Returns its fault, or 0."""

def tick() -> int:
    """A stamp from the process's hybrid logical clock."""

def dlpack_export(
    owner: object,
    address: int,
    device: tuple[int, int],
    code: tuple[int, int],
    shape: tuple[int, ...],
    versioned: bool,
    is_copied: bool,
    /,
) -> object:
    """A capsule of a C-contiguous array, which keeps `owner` alive. `code` is a kind and bits."""

def dlpack_read(
    capsule: object, /
) -> tuple[int, tuple[int, int], tuple[int, int], tuple[int, ...], bool, bool]:
    """Address, device, code, shape, and whether contiguous and read-only. It stays unconsumed."""

def dlpack_stream(table: object, device: tuple[int, int], /) -> int | None:
    """A library's current stream. None unless `table` is a C exchange API."""

def dlpack_exchange(table: object, array: object, /) -> tuple[object, int] | None:
    """A capsule and its library's current stream. None unless `table` is a C exchange API."""

@final
class Channel:
    """One kernel's rings and residency. It starts deactivated, with no stream and no addresses."""

    def __new__(
        cls,
        *,
        region: mmap,
        geometry: bytes,
        format: tuple[int, bool, bool],
        lease_ns: int,
        idle_ns: int,
    ) -> Channel: ...

    is_local: bool
    active: bool
    ended: bool
    error: int
    resident: bool
    is_half_done: bool  # It has left in the middle of a message.
    has_emitted: bool
    stalled_for: float
    longest_away: float
    overlaps: bool
    timers: int
    entered: int
    accepted: int
    finished: int
    spent: int  # The finished messages whose arrays no device can still be using.
    # What must stay alive until so many messages have been handled, in order.
    borrowed: list[tuple[int, object]]

    def activate(self, warm: bool, /) -> None:
        """With `warm`, launch a parked kernel even if it has no messages."""

    def deactivate(self) -> None:
        """Ask the kernel to leave, and launch nothing until `activate`."""

    def set_closed(self, closed: bool, /) -> None:
        """A closed ring accepts no more messages and goes on with those that it has."""

    def end(self) -> None:
        """Fail the unfinished messages, for good. The region is not written again."""

    def retire(self) -> None:
        """Let go of the stream and the keeper."""

    def wait_gone(self, timeout: float | None, /) -> bool: ...
    def wait_still(self, timeout: float | None, /) -> bool:
        """Until the kernel is gone and has no message half done."""

    def wait_finished(self, count: int, timeout: float | None, /) -> bool: ...
    def replace_stream(self, stream: object, /) -> None:
        """For a held kernel whose stream is quiet."""

    def relocate(
        self,
        region: int,
        resume_state: int,
        state: int,
        request_staging: int,
        reply_staging: int,
        /,
    ) -> None:
        """Likewise. These are the device's addresses."""

    def borrow_from(self, pool: object, device: tuple[int, int], /) -> None:
        """Where a request's arrays must be. One that has been checked already is checked again."""

    def bar_borrowing(self, barred: bool, /) -> int:
        """Requests with arrays find no room. Returns the count of messages up to the last one."""

    def supervise(self) -> None:
        """From now on an error does not end it."""

    def lose(self, code: int, /) -> None:
        """Fail the unfinished messages as kLost. No request finds room until `reopen`."""

    def reset(self) -> None:
        """For a held kernel whose device is no more."""

    def reopen(self) -> None: ...
    def trace_ring(self, passages: Any, /) -> int:
        """An array of wire::Passage, or None. Returns the sequence number of the first."""

    def trace_device(self, address: int, /) -> None:
        """A wire::Trace for the launches from now on, or 0."""

    def arrange(self, overlaps: bool, is_crowded: bool, /) -> None:
        """For the launches from now on: whether it hands over to successors, and has company."""

    def set_timers(self, timers: int, /) -> None:
        """Likewise: a bit for each that is running."""

    def mark_calls(self, ranges: tuple[tuple[Any, Any], ...] | None, /) -> None:
        """For each handler, the functions to run before and after a `call`."""

    def connect(self, feeds: list[tuple[int, Channel, object]], sends: bool, /) -> None:
        """A feed is the address of a link's tally, its sender, and the tally's owner."""

    def wake_soon(self) -> None: ...
    def is_quiet(self) -> bool:
        """Whether the backend has finished all launches and copies."""

    def copy_between_messages(
        self, copies: list[tuple[int, int, int]], timeout: float | None, /
    ) -> int | None:
        """Queue (to, from, bytes) copies. Returns the generation before them; None on timeout."""

    def ring_bell(self) -> None: ...
    def await_bell(self, sequence: int | None, for_emits: bool, /) -> None:
        """Return when the bell has rung, this message has finished or a value was emitted."""

    def take_failures(self) -> tuple[int, list[tuple[int, int, int]]]:
        """How many messages failed with nobody to tell, and (handler, verdict, code) of a few."""

    @property
    def batch_progress(self) -> int:
        """It changes as the messages of a batch finish. Not for a channel that has ended."""

    def counts(self) -> tuple[int, int, int, int, int]:
        """Queued, handled, failed, dropped and launches."""

@final
class Forwarder:
    """Passes messages between clients' rings and a channel."""

    def __new__(
        cls,
        channel: Channel,
        geometry: bytes,
        instances: int,
        handlers: list[tuple[int, int]],
        idle_ns: int,
        /,
    ) -> Forwarder:
        """`handlers` has, by a client's tag, the kernel's tag and its largest request's size."""

    def run(self) -> None:
        """Returns after `stop`."""

    def stop(self, patience_ns: int, /) -> None:
        """The messages that have been passed on get this long for their replies."""

    def attend(self, file: int, socket: int, /) -> None:
        """Serves the client whose region is in the file, until the socket is closed."""

@final
class Claim:
    """A request of ops. It counts as in flight until it is released or dropped."""

    def __new__(cls, work: Any, channel: Channel | None, /) -> Claim: ...
    def release(self) -> None: ...
    def earlier(self) -> list[tuple[Any, Channel | None, int]]:
        """Each earlier one's work and channel, and the count of messages that ends it, or 0."""

class Holds:
    """Inside a `with`, the channels' kernels are asked to leave and are not launched."""

    def __init__(
        self, channels: list[Channel], wait: Callable[[], object], /, urgent: bool
    ) -> None:
        """Entering calls `wait` once the channels are held, and is undone if that raises.

        Unless `urgent`, a kernel first finishes a message whose handler has given way.
        """

    entered: bool

    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...
    def catch_up(self) -> None:
        """Hold the channels that have joined the list since the block was entered."""

class Methods:
    def __init__(self, endpoint: Any, functions: dict[str, Any], /) -> None:
        """For an endpoint that is not a Port. It has `call` and `_unknown_handler`."""

    def __getattr__(self, name: str) -> Method: ...

class Method:
    __name__: str
    def __call__(self, /, *args: Any, **keywords: Any) -> Any: ...

class Port:
    def __init__(
        self,
        channel: Channel,
        indices: dict[str, int],
        functions: dict[str, Any],
        codecs: list[tuple[Any, Any, Any, int]],
        emits: list[Any],
        future_type: type[Ticket],
        instance_type: type[Port],
        instances: int,
        /,
    ) -> None: ...
    def call(
        self, handler: str, request: Any = None, *, out: Any = None, timeout: float | None = None
    ) -> Any: ...
    def submit(self, handler: str, request: Any = None, *, timeout: float | None = None) -> Any: ...
    def send(self, handler: str, request: Any = None, *, timeout: float | None = None) -> None: ...
    @property
    def methods(self) -> Any: ...
    def _receive(self, timeout: float | None = None) -> tuple[str, Any]: ...
    def _offer(self, handler: str, request: Any, /) -> Any:
        """A future, or None if the ring is full. It never blocks."""

    def __getitem__(self, index: int) -> Any: ...

    _kernel: Any  # Itself, or the kernel of an instance.
    _index: int | None  # That of an instance.

class Ticket:
    def result(self, timeout: float | None = None) -> Any: ...
    def exception(self, timeout: float | None = None) -> BaseException | None: ...
    def done(self) -> bool: ...
    def _origin(self) -> tuple[Any, int]:
        """The kernel, and the message's sequence number."""
