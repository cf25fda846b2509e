"""The quickest ways that PyTorch and ONNX Runtime have to run a model, from NumPy to NumPy.

Each function gives one or more contenders, by the words that tell them apart.
"""

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from .model_calls import Calls, Contender, build, flat

_ALIGNMENT = 256


class Recorded(Protocol):
    """A sequence of calls, without what is fed back."""

    inputs: list[tuple[Any, ...]]
    outputs: list[list[Any]]
    feedback: dict[int, int]  # For an input, the output of the last call that it is.


def _views(block: Any, like: list[Any]) -> list[Any]:
    """Tensors in one block of bytes, so that one copy moves them all."""
    views, at = [], 0
    for tensor in like:
        views.append(block[at : at + tensor.nbytes].view(tensor.dtype).view(tensor.shape).detach())
        at += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
    return views


def _size_of(like: list[Any]) -> int:
    return int(sum(-(-x.nbytes // _ALIGNMENT) * _ALIGNMENT for x in like[:-1]) + like[-1].nbytes)


def _capture(step: Callable[[], None]) -> Any:
    """A model that makes tensors on the host is captured with the GPU as the default device.

    That is not tried first, because it turns off the fused kernels of PyTorch's transformer.
    """
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), contextlib.ExitStack() as stack:
        if _why_it_waits(step):
            stack.enter_context(torch.device("cuda"))
            if reason := _why_it_waits(step):
                raise RuntimeError(f"a step waits for the GPU, so no graph can hold it: {reason}")
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
    torch.cuda.synchronize()
    return graph


def _why_it_waits(step: Callable[[], None]) -> str | None:
    """Warms it up too. A capture that fails would leave PyTorch unfit for the next."""
    for _ in range(2):
        step()
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    except RuntimeError as error:
        return str(error)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return None


def in_a_graph(calls: Calls, *, compiled: bool) -> dict[str, Contender]:
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    module, examples = build(calls.name)
    module = module.cuda()
    run = torch.compile(module, dynamic=False) if compiled else module
    return captured(run, examples, calls, [*map(module.get_buffer, calls.changed)])


def captured(
    run: Callable[..., Any], examples: Sequence[Any], calls: Recorded, buffers: Sequence[Any] = ()
) -> dict[str, Contender]:
    """The copies from and to pinned memory are part of the graph, and state stays on the GPU."""
    torch.set_grad_enabled(False)
    like = [torch.from_numpy(x) for x in calls.inputs[0]]
    pinned = torch.zeros(_size_of(like), dtype=torch.uint8).pin_memory()
    on_gpu = pinned.cuda()
    carried = {index: examples[index].cuda() for index in calls.feedback}
    given = iter(_views(on_gpu, like))
    arguments = [carried[n] if n in carried else next(given) for n in range(len(examples))]
    answers = [torch.from_numpy(y.copy()).pin_memory() for y in calls.outputs[0]]
    state = [*carried.values(), *buffers]
    first = [tensor.clone() for tensor in state]

    def step() -> None:
        on_gpu.copy_(pinned, non_blocking=True)
        outputs = flat(run(*arguments))
        wanted = (y for n, y in enumerate(outputs) if n not in calls.feedback.values())
        for answer, output in zip(answers, wanted, strict=True):
            answer.copy_(output, non_blocking=True)
        # After the answer, so that the host need not wait for these.
        for index, source in calls.feedback.items():
            carried[index].copy_(outputs[source])

    replay, wait = _capture(step).replay, torch.cuda.current_stream().synchronize
    xs, ys = [x.numpy() for x in _views(pinned, like)], tuple(y.numpy() for y in answers)
    result = ys if len(ys) > 1 else ys[0]
    words = ys[-1].reshape(-1).view("i4").data
    x, *more = xs

    def waiting(values: Any, *others: Any) -> Any:
        x[...] = values
        if others:
            for to, other in zip(more, others, strict=True):
                to[...] = other
        replay()
        wait()
        return result

    def spinning(values: Any, *others: Any) -> Any:
        """Watches both ends of the last copy, in place of asking the driver."""
        x[...] = values
        if others:
            for to, other in zip(more, others, strict=True):
                to[...] = other
        words[0] = words[-1] = -1
        replay()
        while words[0] == -1 or words[-1] == -1:
            pass
        return result

    def reset(in_use: object = step) -> None:
        for tensor, values in zip(state, first, strict=True):
            tensor.copy_(values)
        wait()

    return {
        "": Contender(waiting, reset),
        ", spinning": Contender(spinning, reset, wait if carried else None),
    }


class _Stateless(torch.nn.Module):  # type: ignore[misc]
    """ONNX has no state, so the buffers that a call changes become its last inputs and outputs."""

    def __init__(self, module: Any, changed: list[str]) -> None:
        super().__init__()
        self.module, self.changed = module, changed

    def forward(self, *given: Any) -> tuple[Any, ...]:
        count = len(given) - len(self.changed)
        paths = [path.rpartition(".") for path in self.changed]
        homes = [(self.module.get_submodule(owner)._buffers, name) for owner, _, name in paths]
        own, state = [buffers[name] for buffers, name in homes], [x.clone() for x in given[count:]]
        try:
            for (buffers, name), tensor in zip(homes, state, strict=True):
                buffers[name] = tensor
            return (*flat(self.module(*given[:count])), *state)
        finally:
            for (buffers, name), tensor in zip(homes, own, strict=True):
                buffers[name] = tensor


def _exported(module: Any, examples: tuple[Any, ...], *, by_dynamo: bool) -> bytes:
    names = [f"x{n}" for n in range(len(examples))]
    with warnings.catch_warnings(action="ignore"):
        if by_dynamo:
            program = torch.onnx.export(
                module, examples, input_names=names, dynamo=True, verbose=False
            )
            return bytes(program.model_proto.SerializeToString())
        torch.onnx.export(module, examples, file := io.BytesIO(), input_names=names, dynamo=False)
        return file.getvalue()


def by_onnx_runtime(calls: Calls, *, by_dynamo: bool) -> dict[str, Contender]:
    """With bound arrays, which is quicker than `run`. Neither of the exporters always wins."""
    import onnxruntime

    module, examples = build(calls.name)
    count, outputs = len(examples), len(calls.outputs[0]) + len(calls.feedback)
    feedback = calls.feedback | {count + n: outputs + n for n in range(len(calls.changed))}
    examples += tuple(module.get_buffer(path).clone() for path in calls.changed)
    model = _exported(_Stateless(module, calls.changed).eval(), examples, by_dynamo=by_dynamo)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    first = {f"x{n}": x.numpy() for n, x in enumerate(examples)}
    names = [output.name for output in session.get_outputs()]
    shapes = [np.zeros_like(y) for y in session.run(names, first)]
    # Two sets of arrays take turns, so that what is fed back is never copied.
    sides = [[y.copy() for y in shapes] for _ in range(2)]
    fresh = {name: x.copy() for n, (name, x) in enumerate(first.items()) if n not in feedback}
    turns = []
    for written, read in (sides, sides[::-1]):
        binding = session.io_binding()
        for name, x in (fresh | {f"x{n}": read[source] for n, source in feedback.items()}).items():
            binding.bind_input(name, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
        for name, y in zip(names, written, strict=True):
            binding.bind_output(name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)
        answers = tuple(y for n, y in enumerate(written) if n not in feedback.values())
        turns.append((binding, answers if len(answers) > 1 else answers[0]))
    (x, *more), run = fresh.values(), session.run_with_iobinding

    def call(values: Any, *others: Any) -> Any:
        x[...] = values
        if others:
            for to, other in zip(more, others, strict=True):
                to[...] = other
        turns.reverse()
        binding, result = turns[0]
        run(binding)
        return result

    def reset() -> None:
        for side in sides:
            for index, source in feedback.items():
                side[source][...] = first[f"x{index}"]

    return {"": Contender(call, reset)}
