"""Jobs of several phases, under each kind of synchronisation."""

import pickle
import runpy

import networkx as nx
import numpy as np
import pytest
from actors import counter, halver
from helpers import PATIENCE, ROOT, run_python

import ringkernel as rk

SYNCS = ["cooperative", "software", "launches"]
example = runpy.run_path(ROOT / "examples" / "pagerank.py")

VALUES = np.random.default_rng(0).uniform(1, 100, 500).astype("f4")


@pytest.fixture(params=SYNCS)
def sync(request):
    return request.param


def test_a_job_loops_reduces_and_reports_its_times(runtime, sync):
    kernel = runtime.launch(halver, threads=64, sync=sync)
    assert kernel.status().sync == sync
    assert kernel.phase_times("halve")["load"] == (0, 0)
    for limit, halvings in ((1, 7), (60, 1)):
        future = kernel.submit("halve", (limit, VALUES))
        assert kernel.call("peek", 0, timeout=PATIENCE) == VALUES[-1] / 2**halvings
        reply = future.result()
        assert (reply["halvings"], reply["bits"]) == (2 * halvings, 2**61 - 1)
        assert reply["before"] == VALUES.max() / 2 ** max(halvings - 1, 1)
        assert reply["sum"] == pytest.approx(VALUES.sum(dtype="f8") / 2**halvings, rel=1e-6)
        assert [kernel.receive(0)[1] for _ in range(2)] == [0, 1]
        times = kernel.phase_times("halve")
        assert [time.runs for time in times.values()] == [2, 2 * halvings, 2, 2]
        assert all(0 < time.seconds < PATIENCE for time in times.values())


def test_only_launches_takes_a_launch_for_each_phase(runtime, sync):
    kernel = runtime.launch(halver, threads=64, sync=sync, lease=None, idle=None)
    kernel.call("halve", (1, VALUES))
    launches = kernel.status().launches
    assert launches >= 20 if sync == "launches" else launches == 1


def test_a_failure_in_an_early_phase_reaches_the_sender(runtime, sync):
    kernel = runtime.launch(halver, threads=64, sync=sync)
    with pytest.raises(rk.HandlerError, match="code 7"):
        kernel.call("halve", (7, VALUES))
    assert kernel.call("halve", (60, VALUES))["halvings"] == 2


def test_an_endless_job_can_be_paused_and_terminated(runtime, sync):
    kernel = runtime.launch(halver, threads=64, sync=sync)
    future = kernel.submit("halve", (-1, VALUES))
    with pytest.raises(rk.KernelTimeoutError):
        future.result(0.05)
    with runtime.paused(timeout=PATIENCE):
        assert not kernel.status().resident
    kernel.terminate(timeout=0.01)
    assert isinstance(future.exception(0), rk.KernelTerminatedError)


def test_deactivating_finishes_the_job_in_hand_and_starts_no_other(runtime, sync):
    kernel = runtime.launch(halver, threads=64, sync=sync, lease=0.0005)
    futures = [kernel.submit("halve", (1e-3, VALUES)) for _ in range(20)]
    futures[0].result(PATIENCE)
    kernel.deactivate(timeout=PATIENCE)
    assert np.array_equal(kernel.snapshot()["values"], VALUES[::-1] / 2**17)
    kernel.activate()
    assert {future.result(PATIENCE)["halvings"] for future in futures} == {34}


def test_more_blocks_than_can_be_resident_get_a_launch_a_phase(runtime):
    blocks = 65 if runtime.backend == "cpu" else 20_000
    kernel = runtime.launch(halver, threads=32, blocks=blocks)
    assert (kernel.status().sync, kernel.status().mode) == ("launches", "event")
    assert f"not {blocks:,}" in kernel.status().mode_reason
    assert kernel.call("halve", (60, VALUES))["halvings"] == 2
    with pytest.raises(rk.LaunchError, match=f"not {blocks:,}"):
        runtime.launch(halver, threads=32, blocks=blocks, sync="software")


GRAPHS = {
    "one node": lambda: nx.empty_graph(1, nx.DiGraph),
    "no edges": lambda: nx.empty_graph(33, nx.DiGraph),
    "random": lambda: nx.gnm_random_graph(301, 500, seed=0, directed=True),
    "a hub": lambda: nx.DiGraph((n, 0) for n in range(1, 200)),
    "imports": example["import_graph"],
}


@pytest.mark.parametrize("name", GRAPHS)
def test_pagerank_equals_networkx_with_the_same_bits_under_every_sync(runtime, name):
    graph, results = nx.convert_node_labels_to_integers(GRAPHS[name]()), set()
    expected = nx.pagerank(graph, 0.85, max_iter=1000, tol=1e-15)
    assert 0 in dict(graph.out_degree).values()
    for sync in SYNCS:
        state = example["state_for"](runtime, list(graph.edges), len(graph))
        kernel = runtime.launch(example["pagerank"], state=state, threads=64, sync=sync)
        reply, ranks = kernel.call("rank", (0.85, 1e-10, 1000)), state["ranks"].read()
        np.testing.assert_allclose(ranks, [expected[n] for n in graph], atol=1e-9, rtol=0)
        results.add((reply["rounds"], reply["change"], ranks.tobytes()))
        kernel.terminate()
    assert len(results) == 1


def test_the_pagerank_example_runs(backend):
    code = f"import runpy; runpy.run_path('{ROOT}/examples/pagerank.py', run_name='__main__')"
    assert "equal to NetworkX" in run_python(code, backend)


@pytest.mark.parametrize(
    ("phases", "complaint"),
    [
        (lambda: {}, "from 1 to 32 phases"),
        (lambda: {"a": rk.Phase("", repeat_from="a")}, "needs `until`"),
        (lambda: {"a": rk.Phase("", until="1", repeat_from="b"), "b": ""}, "nor an earlier"),
        (lambda: {"a": rk.Phase("", reduces={"x": ("mean", "f4")})}, "operation, dtype"),
        (lambda: {"a": rk.Phase("", reduces={"x": ("sum", "f2")})}, "32- or 64-bit"),
        (lambda: {"a": rk.Phase("", reduces={"int": ("sum", "f4")})}, "keyword"),
        (lambda: dict.fromkeys("ab", rk.Phase("", reduces={"x": ("sum", "f4")})), "two phases"),
    ],
)
def test_a_bad_job_is_refused(phases, complaint):
    with pytest.raises(ValueError, match=complaint):
        rk.Job(phases())


def test_what_one_launch_a_phase_cannot_run_is_refused(runtime):
    with pytest.raises(rk.LaunchError, match="needs an actor with a Job"):
        runtime.launch(counter, sync="launches")
    with pytest.raises(rk.LaunchError, match="cannot be persistent"):
        runtime.launch(halver, sync="launches", mode="persistent")
    with pytest.raises(rk.LaunchError, match="sync must be"):
        runtime.launch(halver, sync="hardware")
    with pytest.raises(rk.CompileError, match="job 'go', phase 'first', line 1"):
        runtime.launch(rk.Actor({"go": rk.Job({"first": "ctx.sync();"})}))
    with pytest.raises(rk.MessageError, match="no job 'add'"):
        runtime.launch(counter).phase_times("add")


def test_a_job_can_be_pickled():
    assert pickle.loads(pickle.dumps(halver)) == halver != example["pagerank"]


def test_a_jobs_body_shows_its_phases():
    job = rk.Job({"a": "one();", "b": rk.Phase("two();", until="turn > 3", repeat_from="a")})
    assert job.body == "// Phase a\none();\n// Phase b\ntwo();\n// Again from a, until\nturn > 3"
