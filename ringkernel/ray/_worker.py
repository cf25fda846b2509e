"""The Ray actor: one process on one device, which hosts a shard of each of several kernels."""

import itertools
import os
import pickle
import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, Literal

import numpy as np

from .._core.errors import DeviceFaultError, HandlerError, KernelTerminatedError, KernelTimeoutError
from .._core.types import DType, fields_of, tensor_of, tensors_in
from .._device.buffers import Buffer
from .._kernel.checkpoints import take
from .._kernel.kernel import Kernel
from .._kernel.status import Status
from .._runtime.runtime import Runtime
from . import _protocol as verbs
from ._checkpoints import as_file
from ._protocol import END, MESSAGE, STATUS, Answer, Entry, Format, Mapped

# The longest that an exchange waits for answers, and so that one kernel holds up another.
_PATIENCE = 0.01


class Worker:
    def __init__(self, backend: Literal["cuda", "cpu"], stall_timeout: float | None) -> None:
        self._backend, self._stall_timeout = backend, stall_timeout
        self._hosts: dict[int, _Host] = {}
        self._answers: list[Answer] = []
        self._owed: set[int] = set()
        self._changed = threading.Condition()
        self._latest = (0, b"")

    def greet(self) -> str:
        """Raises if the device does not work."""
        Runtime(self._backend).shutdown()
        return f"process {os.getpid()} on {os.uname().nodename}"

    def exchange(self, batch: bytes) -> bytes:
        number, entries = pickle.loads(batch)
        if number != self._latest[0]:
            self._latest = (number, pickle.dumps(self._carry_out(entries), 5))
        return self._latest[1]

    def _carry_out(self, entries: list[Entry]) -> tuple[list[Answer], str | None]:
        if len(entries) == 1 and entries[0][2] == MESSAGE and not self._owed and not self._answers:
            # Handing a lone message to the host's thread would cost more than the message does.
            number, key, _, arguments = entries[0]
            try:
                return [(number, None, self._hosts[key].call(*arguments))], None
            except KernelTimeoutError as late:
                if late.future is not None:
                    entries = [(number, key, MESSAGE, (*arguments, late.future))]
            except DeviceFaultError as fault:
                return [], str(fault)
            except Exception as error:
                return [(number, error, None)], None

        awaited = {entry[0] for entry in entries}
        with self._changed:
            self._owed |= awaited
        for key, some in itertools.groupby(sorted(entries, key=_shard_of), _shard_of):
            if key not in self._hosts:
                self._hosts[key] = _Host(self._backend, self._publish)
            self._hosts[key].accept(list(some))
        with self._changed:
            awaited = awaited or self._owed.copy()
            self._changed.wait_for(lambda: self._owed.isdisjoint(awaited), _PATIENCE)
            answers, self._answers = self._answers, []
        faults = [str(error) for _, error, _ in answers if isinstance(error, DeviceFaultError)]
        answers = [each for each in answers if not isinstance(each[1], DeviceFaultError)]
        self._hosts = {key: host for key, host in self._hosts.items() if not host.is_gone}
        return answers, faults[0] if faults else self._find_fault()

    def _publish(self, answers: list[Answer]) -> None:
        with self._changed:
            self._answers += answers
            self._owed.difference_update(answer[0] for answer in answers)
            self._changed.notify()

    def _find_fault(self) -> str | None:
        for life in (host.kernel._life for host in self._hosts.values() if host.kernel):
            # What it still owes may hold replies from before the fault, and brings the fault too.
            if life.channel.error and not self._owed and not self._answers:
                return str(life.refusal())
            limit = self._stall_timeout
            if limit is not None and not life.channel.ended and life.channel.stalled_for > limit:
                return f"{life.about()} stalled: a handler has not returned within {limit:g} s"
        return None


def _shard_of(entry: Entry) -> int:
    return entry[1]


class _Host:
    """A local kernel, and the thread that carries out its orders."""

    def __init__(
        self, backend: Literal["cuda", "cpu"], publish: Callable[[list[Answer]], None]
    ) -> None:
        # A runtime of its own, because two shards of one kernel have one name.
        self._runtime = Runtime(backend)
        self._publish = publish
        self.kernel: Kernel | None = None
        self.is_gone = False
        self._formats: dict[str, tuple[Format, Format]] = {}
        self._orders: queue.SimpleQueue[list[Entry] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def accept(self, entries: list[Entry]) -> None:
        self._orders.put([entry for entry in entries if entry[2] not in (STATUS, END)])
        for number, _, verb, _ in entries:
            if verb == STATUS:
                self._publish([(number, None, self.kernel.status() if self.kernel else None)])
            elif verb == END:
                threading.Thread(target=self._end, args=(number,), daemon=True).start()

    def _end(self, number: int) -> None:
        answer = _attempt(number, lambda: self._runtime.shutdown(drain=False))
        self._orders.put(None)
        self._thread.join()
        self.is_gone = True
        self._publish([answer])

    def _work(self) -> None:
        methods: dict[int, Callable[..., Any]] = {
            verbs.LAUNCH: self._launch,
            verbs.MAP: self._map,
            verbs.BROADCAST: self._broadcast,
            verbs.SNAPSHOT: self._snapshot,
            verbs.UPDATE: self._update,
            verbs.CHECKPOINT: lambda: take(self._running()._life, None),
        }
        while (entries := self._orders.get()) is not None:
            for verb, some in itertools.groupby(entries, lambda entry: entry[2]):
                if verb == MESSAGE:
                    self._stream(list(some))
                    continue
                for number, _, _, arguments in some:
                    self._publish([_attempt(number, methods[verb], *arguments)])

    def _running(self) -> Kernel:
        if self.kernel is None:
            raise KernelTerminatedError("the kernel could not be launched")
        return self.kernel

    def _endpoint(self, instance: int | None) -> Any:
        return self._running() if instance is None else self._running()[instance]

    def _launch(self, definition: bytes, instances: int, checkpoint: Any) -> tuple[Status, int]:
        actor, state, options = pickle.loads(definition)
        if checkpoint:
            options["restore"] = as_file(checkpoint)
        elif state is not None:
            options["state"] = self._on_device(getattr(actor, "state", None), state)
        kernel = self._runtime.launch(actor, instances=instances, **options)
        self._formats = {
            name: (Format(handler._request, "the request"), Format(handler._reply, "the reply"))
            for name, handler in kernel.actor.handlers.items()
        }
        self.kernel = kernel
        return kernel.status(), kernel.capacity

    def call(self, handler: str, instance: int | None, data: bytes) -> bytes:
        endpoint, (request, reply) = self._endpoint(instance), self._formats[handler]
        return reply.pack_checked(endpoint.call(handler, request.unpack(data), timeout=_PATIENCE))

    def _submit(
        self, handler: str, instance: int | None, data: bytes, accepted: Future[Any] | None = None
    ) -> tuple[Future[Any], Format]:
        endpoint, (request, reply) = self._endpoint(instance), self._formats[handler]
        return accepted or endpoint.submit(handler, request.unpack(data)), reply

    def _stream(self, entries: list[Entry]) -> None:
        sent = [_attempt(number, self._submit, *arguments) for number, _, _, arguments in entries]
        answers: list[Answer] = []
        for number, error, submitted in sent:
            if error:
                answers.append((number, error, None))
                continue
            future, reply = submitted
            if answers and not future.done():  # A slow message must not hold earlier replies back.
                self._publish(answers)
                answers = []
            answers.append(_attempt(number, _packed_result, future, reply))
        self._publish(answers)

    def _map(self, handler: str, count: int, requests: Any, instances: Any) -> Mapped:
        kernel, request = self._running(), self._formats[handler][0]
        if request.plain is None:
            requests = count if request.dtype is None else [request.unpack(r) for r in requests]
        if isinstance(instances, np.ndarray):
            return self._gather(kernel.map, handler, count, requests, instances=instances)
        return self._gather(self._endpoint(instances).map, handler, count, requests)

    def _broadcast(self, handler: str, data: bytes) -> Mapped:
        kernel = self._running()
        request = self._formats[handler][0].unpack(data)
        return self._gather(kernel.broadcast, handler, kernel.instances, request)

    def _gather(
        self, run: Callable[..., Any], handler: str, count: int, requests: Any, **options: Any
    ) -> Mapped:
        kernel, plain = self._running(), self._formats[handler][1].plain
        out, failed = None if plain is None else np.zeros(count, plain), kernel.status().failed
        try:
            return Mapped(run(handler, requests, out=out, **options), 0, None)
        except HandlerError as error:
            first = HandlerError(str(error).rpartition(", at in")[0], error.code, error.index)
            return Mapped(out, kernel.status().failed - failed, first)

    def _snapshot(self, instance: int | None, fields: list[str] | None) -> Any:
        return _on_host(self._endpoint(instance).snapshot(fields), {})

    def _update(self, instance: int | None, values: bytes) -> None:
        state = self._running().actor.state
        self._endpoint(instance).update(self._on_device(state, pickle.loads(values)))

    def _on_device(self, dtype: DType | None, value: Any) -> Any:
        """With a buffer in place of each NumPy array that is meant for a Tensor."""
        if dtype is None or not tensors_in(dtype):
            return value
        if tensor := tensor_of(dtype):
            is_array = isinstance(value, np.ndarray)
            return self._runtime.array(value, tensor.dtype) if is_array else value
        if not isinstance(value, Mapping):
            return value
        fields = {name: field for name, field, _ in fields_of(dtype)}
        return {name: self._on_device(fields.get(name), part) for name, part in value.items()}


def _on_host(value: Any, copies: dict[int, Any]) -> Any:
    if isinstance(value, Buffer):
        if id(value) not in copies:  # Thousands of instances may share one.
            copies[id(value)] = value.read()
        return copies[id(value)]
    if isinstance(value, dict):
        return {name: _on_host(part, copies) for name, part in value.items()}
    return [_on_host(part, copies) for part in value] if isinstance(value, list) else value


def _packed_result(future: Future[Any], reply: Format) -> bytes:
    return reply.pack_checked(future.result())


def _attempt(number: int, function: Callable[..., Any], *arguments: Any) -> Answer:
    try:
        return number, None, function(*arguments)
    except Exception as error:
        return number, error, None
