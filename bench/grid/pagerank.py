"""The PageRank example, against the same iteration in CuPy."""

import functools
import runpy
from pathlib import Path
from typing import Any

import numpy as np

import ringkernel as rk

from ..cases import best, table, timed, with_kernel
from ..targets import verdict
from ..timing import Case, Samples

NODES, EDGES = 100_000, 1_000_000
DAMPING, TOLERANCE = 0.85, 1e-10


def web_like_edges() -> Any:
    """Most links stay nearby, the rest favour a few nodes, and a tenth of nodes link nowhere."""
    draw = np.random.default_rng(0)
    sources = draw.choice(draw.permutation(NODES)[: NODES * 9 // 10], EDGES)
    popular = draw.permutation(NODES)[(NODES * draw.random(EDGES) ** 3).astype(int)]
    nearby = (sources + draw.integers(1, 50, EDGES)) % NODES
    return np.unique(np.c_[sources, np.where(draw.random(EDGES) < 0.7, nearby, popular)], axis=0)


def run(runtime: rk.Runtime, scale: float) -> dict[str, Any]:
    """PageRank of 100,000 nodes, to convergence"""
    import cupy
    import cupyx.scipy.sparse
    import scipy.sparse

    example, edges = (
        runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/pagerank.py")),
        web_like_edges(),
    )
    degrees = np.bincount(edges[:, 0], minlength=NODES)
    on_host = scipy.sparse.csr_matrix((1 / degrees[edges[:, 0]], edges.T[::-1]), (NODES, NODES))
    expected = np.full(NODES, 1 / NODES)
    for _ in range(200):
        expected = DAMPING * (on_host @ expected)
        expected += (1 - expected.sum()) / NODES

    matrix = cupyx.scipy.sparse.csr_matrix(on_host)
    is_dangling = cupy.asarray(degrees == 0, "f8")
    blend = cupy.ElementwiseKernel(
        "T incoming, T dangling, T old",
        "T rank, T change",
        f"rank = {DAMPING} * incoming + (1 - {DAMPING} + {DAMPING} * dangling) / {NODES};"
        "change = fabs(rank - old);",
    )
    latest: dict[str, Any] = {}

    def with_cupy() -> int:
        ranks, rounds, converged = cupy.full(NODES, 1 / NODES), 0, False
        while not converged:
            ranks, change = blend(matrix @ ranks, ranks.dot(is_dangling), ranks)
            rounds, converged = rounds + 1, change.sum().item() < TOLERANCE
        latest["ranks"] = ranks
        return rounds

    rounds = with_cupy()
    np.testing.assert_allclose(latest["ranks"].get(), expected, atol=TOLERANCE, rtol=0)
    state, times = example["state_for"](runtime, edges, NODES), {}

    def measure(kernel: rk.Kernel, count: int) -> Samples:
        request = (DAMPING, TOLERANCE, 1000)
        samples = timed(lambda: kernel.call("rank", request)["rounds"], rounds, count)
        np.testing.assert_allclose(state["ranks"].read(), expected, atol=TOLERANCE, rtol=0)
        times[kernel.status().sync] = {
            phase: round(seconds / runs * 1e6, 2)
            for phase, (runs, seconds) in kernel.phase_times("rank").items()
        }
        return samples

    cases: dict[str, Case] = {
        f"ringkernel, {sync}": with_kernel(
            runtime, example["pagerank"], measure, state=state, sync=sync, threads=1024
        )
        for sync in ("cooperative", "software", "launches")
    }
    rows = table(cases | {"CuPy sparse": functools.partial(timed, with_cupy, rounds)}, 50 * scale)
    print(f"  {len(edges):,} edges, {rounds} rounds; µs a phase: {times}")
    speed_up = best(rows, "CuPy") / rows["ringkernel, cooperative"]["p50"]
    verdict("PageRank, speed-up", speed_up, at_least=3)
    return {"rows": rows, "rounds": rounds, "phases": times, "speed_up": speed_up}
