"""From `rk.load` to the first answer, with a warm cache, in a process that has only made a Runtime.

Run as a module, this is such a process. It imports neither PyTorch nor the model's source.
"""

import multiprocessing
import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk

from .fresh import Run, await_turn, in_fresh_processes
from .targets import verdict

# The smallest of each family, and those with the most code, nodes or weights.
MODELS = ("legged_policy", "rnnoise", "transformer_encoder", "nanogpt", "llama_kv_step")
PROGRAMS = ("kalman", "fir", "nearest")
RUNS = 3


def prepare(file: Path) -> None:
    """Saves an actor, with its first call and the original's answer, and warms the cache."""
    from . import model_calls, program_hosts, zoo

    calls: Any
    if (name := file.stem) in PROGRAMS:
        calls = program_hosts.Calls(name)
        actor, method = rk.compile(calls.make()), calls.method
    else:
        calls, (module, examples) = model_calls.Calls(name), model_calls.build(name)
        actor, method = rk.compile(module, *examples, carry=zoo.FEEDBACK.get(name)), "forward"
    actor.save(file)
    file.with_suffix(".call").write_bytes(pickle.dumps((method, calls.inputs[0], calls.outputs[0])))
    with rk.Runtime() as runtime:
        runtime.launch(rk.load(file), active=False)


def first_answer(file: Path) -> float:
    method, arguments, expected = pickle.loads(file.with_suffix(".call").read_bytes())
    with rk.Runtime() as runtime:
        await_turn()
        began = time.perf_counter()
        answer = getattr(runtime.launch(rk.load(file)).methods, method)(*arguments)
        pairs = zip(answer if isinstance(answer, tuple) else [answer], expected, strict=True)
        if not all(np.allclose(got, wanted, rtol=1e-3, atol=1e-4) for got, wanted in pairs):
            raise AssertionError(f"{file.stem} gave a wrong answer")
        return time.perf_counter() - began


def measure() -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{name}.rk") for name in (*MODELS, *PROGRAMS)]
        with multiprocessing.get_context("spawn").Pool() as pool:
            pool.map(prepare, files, chunksize=1)
        each: list[Run] = [([str(file)], {}) for file in files]
        runs = [in_fresh_processes(__name__, each, "a Runtime") for _ in range(RUNS)]
        rows = {
            file.stem: {"bytes": file.stat().st_size, "seconds": statistics.median(times)}
            for file, *times in zip(files, *runs, strict=True)
        }
    for name, row in rows.items():
        print(f"  loading {name:22}{row['bytes']:11,} bytes {row['seconds']:6.3f} s")
    verdict("the slowest load, seconds", max(row["seconds"] for row in rows.values()), at_most=0.2)
    return rows


if __name__ == "__main__":
    print(first_answer(Path(sys.argv[1])))
