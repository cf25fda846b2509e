"""python -m bench NAME [--out FOLDER] [--scale FACTOR]"""

import argparse
import importlib
import json
from pathlib import Path

from . import everything, targets

BENCHMARKS = {
    "latency": "round trips from Python, against the hardware's floors and the peers",
    "binding": "the cost of a call from Python with the C API and with nanobind",
    "grid": "whole-GPU calls, sums, stencils, PageRank and a control loop, against the peers",
    "throughput": "map, submit, asyncio, instances, hops between kernels, and latency under load",
    "python": "a handler in Python against its twin in CUDA C++",
    "profile": "what a profile costs, and its times against handlers of known length",
    "inference": "MLPs and LSTMs from NumPy to NumPy, against PyTorch graphs and the CPU",
    "models": "compiled models, against PyTorch graphs, torch.compile and ONNX Runtime",
    "programs": "compiled NumPy classes, against the same objects in NumPy and PyTorch graphs",
    "ops": "each op on small and large inputs, against PyTorch",
    "neighbours": "what kernels cost PyTorch, CuPy and JAX, and the pauses that those cause them",
    "deadlines": "calls and a timer at 10 kHz while PyTorch fills the GPU, against a CUDA graph",
    "processes": "calls to an isolated kernel and from Python and C clients, restarts and rk.load",
    "cluster": "calls and map through Ray on the CPU backend, against a bare Ray actor",
    "soak": "100 million checked messages under disturbance, and 10,000 launches",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench")
    commands = parser.add_subparsers(dest="name", required=True)
    everything_help = {"all": "the test suite, then every benchmark, then the targets missed"}
    for name, purpose in (everything_help | BENCHMARKS).items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.add_argument("--out", type=Path, default=Path("build/bench"), help="for results")
        command.add_argument("--scale", type=float, default=1, help="multiplies every count")
    models = commands.choices["models"]
    models.add_argument(
        "--only",
        nargs="+",
        metavar="NAME",
        help="of zoo.py or decoders.py, recurrent or trees",
    )
    models.add_argument("--no-peers", dest="peers", action="store_false", help="time only ours")
    models.add_argument("--no-warm", dest="warm", action="store_false", help="skip warm starts")
    programs = commands.choices["programs"]
    programs.add_argument("--only", nargs="+", metavar="NAME", help="of bench/program_cases.py")
    programs.add_argument("--no-peers", dest="peers", action="store_false", help="skip PyTorch")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.name == "all":
        raise SystemExit(everything.run(list(BENCHMARKS), arguments.scale, arguments.out))
    module = importlib.import_module(f"bench.{arguments.name}")
    options = {key: x for key, x in vars(arguments).items() if key not in ("name", "scale", "out")}
    results = module.run(arguments.scale, arguments.out, **options) | {"targets": targets.judged}
    (arguments.out / f"{arguments.name}.json").write_text(json.dumps(results, indent=1) + "\n")
    if failed := results.get("failed"):
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
