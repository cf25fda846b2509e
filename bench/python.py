"""The round trip of a handler that is written in Python, against its twin in CUDA C++."""

from pathlib import Path
from typing import Any

import ringkernel as rk

from .cases import table, with_kernel
from .latency import BRIEF, doubler
from .targets import verdict
from .timing import Case, time_doubling


def in_python(floats: int) -> rk.Actor:
    def double(request: Any, reply: Any, ctx: Any) -> None:
        for i in ctx.range(floats):
            reply[i] = 2 * request[i]

    array = ("f4", floats)
    return rk.Actor({"double": rk.Handler(double, request=array, reply=array, scope="block")})


def case(runtime: rk.Runtime, actor: rk.Actor, floats: int) -> Case:
    return with_kernel(runtime, actor, lambda k, n: time_doubling(k.call, floats, n, BRIEF))


def run(scale: float, out: Path) -> dict[str, Any]:
    with rk.Runtime("cuda") as runtime:
        results: dict[str, Any] = {"device": runtime._backend.describe()}
        print(results["device"]["name"])
        for floats in (16, 1024):
            actors = {"CUDA C++": doubler(floats), "Python": in_python(floats)}
            cases = {name: case(runtime, actor, floats) for name, actor in actors.items()}
            rows = results[f"{floats} floats"] = table(cases, 200_000 * scale, rounds=20)
            ratio = rows["Python"]["p50"] / rows["CUDA C++"]["p50"]
            verdict(f"{floats} floats, Python over CUDA C++", ratio, at_most=1.05)
    return results
