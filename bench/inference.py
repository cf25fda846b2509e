"""Models from a NumPy input to a checked NumPy answer, in float32.

Each way of running a model first answers a sequence of inputs, which is checked against float64.
Every timed answer must then have the same bytes as that one.
"""

import copy
import functools
import io
import itertools
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import ringkernel as rk

from .cases import Rows, best, rehoused, table, with_kernel
from .targets import verdict
from .timing import Case, Pause, Samples

STEPS = 256  # After so many, a recurrent model is reset.


class Model(NamedTuple):
    name: str
    module: Any  # On the GPU.
    network: rk.nn.Network
    inputs: Any
    expected: Any


def _model(name: str, module: Any, shape: tuple[int, ...]) -> Model:
    inputs = np.random.default_rng(0).standard_normal((STEPS, *shape), "f4")
    answer = copy.deepcopy(module).double()(torch.tensor(inputs).cuda().double())
    expected = (answer[0] if type(answer) is tuple else answer).cpu().numpy()
    return Model(name, module, rk.nn.from_torch(module.eval(), inputs[0]), inputs, expected)


def mlp(*widths: int, rows: int = 1) -> Model:
    layers = [
        (torch.nn.Linear(*pair, device="cuda"), torch.nn.ReLU())
        for pair in itertools.pairwise(widths)
    ]
    module = torch.nn.Sequential(*[layer for pair in layers for layer in pair][:-1])
    name = f"MLP {'-'.join(map(str, widths))}{f', {rows} rows' * (rows > 1)}"
    return _model(name, module, (rows, widths[0]))


def lstm(layers: int, units: int) -> Model:
    return _model(
        f"LSTM, {layers} layers of {units}",
        torch.nn.LSTM(units, units, layers, device="cuda"),
        (1, units),
    )


def measure(
    model: Model, call: Callable[[Any], Any], reset: Callable[[], Any], count: int
) -> Samples:
    reset()
    answers = [call(x).copy() for x in model.inputs]
    np.testing.assert_allclose(np.array(answers), model.expected, rtol=1e-3, atol=1e-5)
    pairs = [(x, answer.tobytes()) for x, answer in zip(model.inputs, answers, strict=True)]
    samples = np.empty(count, np.int64)
    record, now = samples.data, time.perf_counter_ns
    for index, gap in enumerate(Pause().draw(count).data):
        if index % STEPS == 0:
            reset()
        x, expected = pairs[index % STEPS]
        until = now() + gap
        while now() < until:
            pass
        began = now()
        right = call(x).tobytes() == expected
        record[index] = now() - began
        if not right:
            raise AssertionError(f"{model.name}: call {index} got a wrong answer")
    return samples


def resident(runtime: rk.Runtime, model: Model, **options: Any) -> Case:
    def turn(kernel: rk.Kernel, count: int) -> Samples:
        forward, reset = (functools.partial(kernel.call, name) for name in ("forward", "reset"))
        return measure(model, forward, reset, count)

    return rehoused(runtime, with_kernel(runtime, model.network, turn, **options))


def _steps(module: Any) -> dict[str, tuple[Callable[[Any], Any], list[Any]]]:
    """The ways that PyTorch has to take one step on the GPU, each with its hidden state."""
    if not isinstance(module, torch.nn.LSTM):
        return {"": (module, [])}
    module.flatten_parameters()
    hidden = torch.zeros(2, module.num_layers, 1, module.hidden_size, device="cuda")

    def by_cudnn(x: Any) -> Any:
        y, fresh = module(x[None], tuple(hidden))
        torch.stack(fresh, out=hidden)
        return y[0]

    def by_cells(x: Any) -> Any:
        fresh = []
        for layer, weights in enumerate(module.all_weights):
            fresh.append(torch.lstm_cell(x, tuple(hidden[:, layer]), *weights))
            x = fresh[-1][0]
        torch.stack([pair[n] for n in (0, 1) for pair in fresh], out=hidden.flatten(0, 1))
        return x

    return {" of cuDNN": (by_cudnn, [hidden]), " of cells": (by_cells, [hidden])}


def graphs(model: Model) -> dict[str, Case]:
    """The copies from and to pinned memory are part of the graph."""
    cases: dict[str, Case] = {}
    for name, (step, hidden) in _steps(model.module).items():
        call, spin, reset = graph_of(model, step, hidden, torch.cuda.Stream())
        cases[f"PyTorch graph{name}"] = functools.partial(measure, model, call, reset)
        cases[f"PyTorch spinning graph{name}"] = functools.partial(measure, model, spin, reset)
    return cases


def graph_of(
    model: Model, step: Callable[[Any], Any], hidden: list[Any], stream: Any
) -> tuple[Any, Any, Any]:
    given, answer = (torch.zeros(a.shape[1:]).pin_memory() for a in (model.inputs, model.expected))
    x, y, graph = given.numpy(), answer.numpy(), torch.cuda.CUDAGraph()
    for context in (torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream)):
        torch.cuda.synchronize()
        with context:
            answer.copy_(step(given.cuda(non_blocking=True)), non_blocking=True)
    wait, words = torch.cuda.current_stream().synchronize, y.reshape(-1).view("i4").data

    def call(values: Any) -> Any:
        x[...] = values
        graph.replay()
        wait()
        return y

    def spin(values: Any) -> Any:
        """Watches both ends of the answer, in place of asking the driver."""
        x[...] = values
        words[0] = words[-1] = -1
        graph.replay()
        while words[0] == -1 or words[-1] == -1:
            pass
        return y

    def reset(in_use: object = step) -> None:
        for tensor in hidden:
            tensor.zero_()
        wait()

    return call, spin, reset


def on_cpu(model: Model) -> dict[str, Case]:
    import onnxruntime

    module = copy.deepcopy(model.module).cpu()
    weights = [(m.weight.numpy().T.copy(), m.bias.numpy()) for m in module[::2]]

    def by_numpy(x: Any) -> Any:
        for number, (weight, bias) in enumerate(weights):
            x = np.dot(np.maximum(x, 0, out=x) if number else x, weight)
            x += bias
        return x

    file, options = io.BytesIO(), onnxruntime.SessionOptions()
    with warnings.catch_warnings(action="ignore"):
        example = (torch.tensor(model.inputs[0]),)
        torch.onnx.export(module, example, file, input_names=["x"], dynamo=False)

    def by_onnx(threads: int, count: int) -> Samples:
        options.intra_op_num_threads = threads
        run = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"]).run
        return measure(model, lambda x: run(None, {"x": x})[0], list, count)

    return {
        "CPU, NumPy": functools.partial(measure, model, by_numpy, list),
        "CPU, ONNX Runtime on 1 thread": functools.partial(by_onnx, 1),
        "CPU, ONNX Runtime on 4 threads": functools.partial(by_onnx, 4),
    }


def compare(runtime: rk.Runtime, model: Model, count: float, *, with_cpu: bool) -> Rows:
    kernel = runtime.launch(model.network)
    kernel.terminate()
    print(f"\n{model.name}, on {kernel.blocks} blocks")
    own = resident(runtime, model)
    # Ours takes longer turns, so that its p99 takes in several ends of a lease.
    cases = {"ringkernel": own, **graphs(model), **(on_cpu(model) if with_cpu else {})}
    rows = table(cases, count, 10 if count >= 1000 else 1, more={"ringkernel": 20})
    rows["ringkernel"]["blocks"] = kernel.blocks
    return rows


SWEEP: list[tuple[Callable[..., Model], tuple[int, ...]]] = [
    (mlp, (4, 4)),
    *((functools.partial(mlp, rows=n), (64, 128, 128, 16)) for n in (8, 16, 32, 64)),
    *((mlp, (n // 4, n, n, 64)) for n in (2048, 4096, 8192)),
    *((lstm, (2, n)) for n in (1024, 2048)),
]


def run(scale: float, out: Path) -> dict[str, Any]:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    with rk.Runtime("cuda") as runtime:
        results: dict[str, Any] = {"device": runtime._backend.describe()}
        print(results["device"]["name"])
        targets = [(mlp(64, 128, 128, 16), 4.5), (mlp(256, 1024, 1024, 64), 4.0)]
        for model, target in [*targets, (lstm(2, 96), 4.0), (lstm(3, 192), 4.0)]:
            with_cpu = model.name.startswith("MLP")
            rows = results[model.name] = compare(runtime, model, 2000 * scale, with_cpu=with_cpu)
            own = rows["ringkernel"]
            speed_up = best(rows, "PyTorch") / own["p50"]
            verdict(f"{model.name}, speed-up over the best graph", speed_up, at_least=target)
            verdict(f"{model.name}, p99 over p50", own.get("p99", np.nan) / own["p50"], at_most=2)
            if with_cpu:
                speed_up = best(rows, "CPU") / own["p50"]
                verdict(f"{model.name}, speed-up over the CPU", speed_up, at_least=1)
        print("\nWhere it stops winning")
        for make, sizes in SWEEP:
            model = make(*sizes)
            results[model.name] = compare(
                runtime, model, 200 * scale, with_cpu=sizes == SWEEP[0][1]
            )
    return results
