import json
import sys
import time

import numpy as np
import pytest
from actors import FILL, SPIN, counter, spinner
from helpers import PATIENCE, eventually, run_python
from hypothesis import given
from hypothesis import strategies as st

import ringkernel as rk
from ringkernel._runtime.profile.clocks import Bounds, Clock, Fix, probe


def test_the_parts_of_a_round_trip_agree_with_the_handlers_clock_and_the_callers(runtime, launch):
    kernel, measured, outside = launch(spinner), [], []
    kernel.call("spin", 0)
    with runtime.profile() as profile:
        for nanoseconds in [20_000, 500_000, 0] * 10:
            began = time.perf_counter()
            measured.append(kernel.call("spin", nanoseconds) / 1e9)
            outside.append(time.perf_counter() - began)
    kernel.call("spin", 0)
    messages = profile.messages
    assert messages["sequence"].tolist() == list(range(1, 31))
    assert set(messages[["kernel", "handler", "sender"]].tolist()) == {
        (kernel.name, "spin", "host")
    }
    # Each of these intervals lies within the next.
    assert (measured <= messages["handled"] + 1e-12).all()
    assert (messages["handled"] < messages["total"]).all()
    assert (messages["total"] < outside).all()
    parts = messages["queued"] + messages["handled"] + messages["returning"]
    np.testing.assert_allclose(parts, messages["total"], atol=2 * profile.clock_error)
    assert (messages["sent"][1:] > (messages["sent"] + messages["total"])[:-1]).all()
    assert (profile.dropped, messages["failed"].any()) == ({}, False)


def test_time_in_the_ring_is_queued_and_time_uncollected_is_not_handled(runtime, launch):
    kernel = launch(spinner, active=False)
    with runtime.profile() as profile:
        future = kernel.submit("spin", 0)
        time.sleep(0.05)
        kernel.activate()
        future.result(PATIENCE)
        with pytest.raises(rk.HandlerError):
            kernel.call("fail")
        kernel.deactivate()
        kernel.send("spin", 0)
    waited, failed, unhandled = profile.messages
    assert waited["queued"] > 0.05 - profile.clock_error
    assert (failed["handler"], failed["failed"], failed["handled"] > 0) == ("fail", True, True)
    assert np.isnan(unhandled[["queued", "handled", "total"]].tolist()).all()
    assert not unhandled["failed"]


@given(st.floats(-50e-6, 50e-6), st.floats(-3e-6, 3e-6), st.booleans())
def test_the_clocks_are_tied_whatever_their_drift(drift, wander, has_probes):
    def on_device(host):  # In nanoseconds, over ten seconds.
        return (
            host + 1_700_000_000 * 10**9 + (host * drift + wander * (host / 1e5) ** 2).astype("i8")
        )

    sent = np.arange(0, 10**10, 10**7)
    began = on_device(sent + 1000)
    ends = [Fix(int(on_device(t)), int(on_device(t) - t), 900) for t in np.array([0, 10**10])]
    bounds = Bounds(began, began - (sent + 2000), began - sent)
    clock = Clock(ends * has_probes, bounds, 0)
    assert np.abs(clock.on_host(began) - (sent + 1000)).max() <= clock.error <= 1000


@given(
    st.lists(st.tuples(*[st.integers(0, 5_000) | st.integers(0, 10**7)] * 3), min_size=1),
    st.tuples(*[st.integers(-(10**7), 10**7)] * 2),
)
def test_poor_probes_neither_reorder_nor_stretch_what_happened(waits, mistakes):
    ahead = 1_700_000_000 * 10**9
    sent, began, collected = 1 + np.cumsum(waits).reshape(-1, 3).T
    ends = zip([0, int(collected[-1]) + 1], mistakes, strict=True)
    fixes = [Fix(ahead + at, ahead + mistake, abs(mistake)) for at, mistake in ends]
    at = ahead + began
    placed = Clock(fixes, Bounds(at, at - collected, at - sent), 0).on_host(at)
    assert ((sent <= placed) & (placed <= collected)).all()
    np.testing.assert_allclose(np.diff(placed), np.diff(began), rtol=1e-3, atol=1)


def test_a_clock_that_is_being_slewed_is_followed():
    sent = np.arange(0, 10**9, 10**6)
    at = (sent + 1000) * 21 // 20
    fixes = [Fix(0, 0, 900), Fix(10**9 * 21 // 20, 10**9 // 20, 900)]
    clock = Clock(fixes, Bounds(at, at - (sent + 2000), at - sent), 0)
    assert np.abs(clock.on_host(at) - (sent + 1000)).max() <= clock.error


def test_hops_leases_and_parking_are_recorded(runtime):
    with runtime.profile() as profile:
        first, second = (runtime.launch(spinner, name=name, idle=0.01) for name in "ab")
        runtime.connect(first, "out", second, "spin")
        for _ in range(3):
            first.send("pass_on", 100_000)
        runtime.drain(timeout=PATIENCE)
        time.sleep(0.05)
        eventually(lambda: not second.status().resident)
        launches = second.status().launches
        first.terminate()
    messages = profile.messages
    sources, hops = messages[messages["kernel"] == "a"], messages[messages["kernel"] == "b"]
    assert hops[["sender", "handler", "sequence"]].tolist() == [("a", "spin", n) for n in range(3)]
    handed_on = sources["sent"] + sources["queued"] + sources["handled"]
    np.testing.assert_allclose(hops["sent"], handed_on, atol=profile.clock_error)
    assert (hops["handled"] >= 1e-4).all()
    np.testing.assert_allclose(hops["total"], hops["queued"] + hops["handled"], atol=1e-6)
    leases = profile.leases[profile.leases["kernel"] == "b"]
    assert (len(leases), leases["parked"][-1]) == (launches, True)
    assert (leases["began"][1:] >= (leases["began"] + leases["seconds"])[:-1] - 1e-6).all()


def test_a_message_that_gives_way_is_one_message_and_a_map_is_its_batches(runtime):
    kernel, adder = runtime.launch(spinner, lease=0.001), runtime.launch(counter)
    with runtime.profile() as profile:
        kernel.call("steps", 500_000)
        adder.map("add", np.ones(1000, "i8"))
    long, *batches = profile.messages
    assert long["handled"] >= 0.01
    assert (profile.leases["kernel"] == kernel.name).sum() > 3
    assert {batch["handler"] for batch in batches} == {"add (batch)"}
    assert sum(batch["count"] for batch in batches) == 1000


@pytest.mark.parametrize("sync", ["cooperative", "launches"])
def test_a_job_is_handled_for_as_long_as_its_phases_run(runtime, sync):
    job = rk.Job({"first": SPIN, "second": SPIN}, request="u8")
    kernel = runtime.launch(rk.Actor({"job": job}), sync=sync, blocks=2, threads=32)
    with runtime.profile() as profile:
        kernel.call("job", 200_000)
    (message,) = profile.messages
    assert 4e-4 <= message["handled"] < message["total"]


def test_launches_copies_and_allocations_are_recorded(runtime):
    kernel, fill = runtime.launch(counter), runtime.load(FILL).function("fill")
    before = runtime.zeros(1024)
    with runtime.profile() as profile:
        kept, line = runtime.zeros(1 << 18), sys._getframe().f_lineno
        for _ in range(2):
            runtime.array(np.ones(1 << 19, "f4")).read()
        mapped = runtime.zeros(4096, "u1", mapped=True)
        with profile.span("my work"):
            fill(rk.LaunchConfig(1, 32), kept)
            rk.ops.launch(runtime, rk.ops.relu(kept, out=kept))
        kernel.update({"total": 1})
        mapped.free()
        before.free()
    assert profile.launches["name"].tolist() == ["fill", "relu"]
    assert (profile.launches["device_seconds"] > 0).all()
    assert (profile.launches["device_seconds"] < profile.launches["seconds"]).all()
    copies = profile.copies
    assert copies[["direction", "bytes"]].tolist() == [
        *[("host to device", 2 << 20), ("device to host", 2 << 20)] * 2,
        ("host to device", 8),
        ("device to device", 8),
    ]
    np.testing.assert_allclose(copies["bytes_per_second"] * copies["seconds"], copies["bytes"])
    assert profile.peak_bytes == {"device buffer": 3 << 20, "mapped buffer": 4096, "staging": 4096}
    assert profile.leaks[["bytes", "site"]].tolist() == [(1 << 20, f"{__file__}:{line}")]
    assert profile.spans["name"].tolist() == ["my work", f"update of {kernel.name}"]
    for words in ("fill", "host to device", "3,145,728", f"{__file__}:{line}"):
        assert words in str(profile)


def test_the_table_has_each_handlers_percentiles(runtime):
    kernel = runtime.launch(spinner, name="k")
    with runtime.profile() as profile:
        kernel.map("spin", np.arange(0, 10_000, 1000))
        assert "recording" in repr(profile)
    (line,) = [
        line for line in str(profile).splitlines() if line.startswith("k ") and "spin" in line
    ]
    handled = np.percentile(profile.messages["handled"], [50, 99]) * 1e6
    assert line.split()[-7:-5] == [f"{figure:,.2f}" for figure in handled]


def test_buffers_are_bounded_and_what_was_dropped_is_counted(runtime):
    kernel, buffer = runtime.launch(counter, lease=None, idle=None), None
    with runtime.paused():
        buffer = runtime.zeros(4)
    with runtime.profile(max_events=10) as profile:
        for _ in range(25):
            kernel.call("add", 1)
            buffer.read()
    assert (len(profile.messages), len(profile.copies)) == (10, 10)
    assert profile.dropped == {
        "messages on the host": 15,
        "events on the device": 16,  # With the lease.
        "launches, copies and spans": 15,
    }
    assert "Dropped: 15 messages on the host" in str(profile)
    assert kernel.call("add", 0) == 25


@pytest.mark.parametrize("mistake", [0, 5_000_000, -5_000_000])
def test_the_trace_has_nested_slices_and_arrows_from_request_to_reply(
    runtime, tmp_path, monkeypatch, mistake
):
    mistakes = iter([mistake, -mistake])

    def delayed_probe(pool):  # As on a busy machine, where one leg of every ping is held up.
        by = next(mistakes)
        return [Fix(at, offset + by, error + abs(by)) for at, offset, error in probe(pool)]

    monkeypatch.setattr("ringkernel._runtime.profile.clocks.probe", delayed_probe)
    first, second = (runtime.launch(spinner, name=name, lease=0.001) for name in "ab")
    runtime.connect(first, "out", second, "spin")
    with runtime.profile() as profile, profile.span("all"):
        for future in [first.submit("pass_on", 1000) for _ in range(5)]:
            future.result(PATIENCE)
        first.call("steps", 200_000)
        runtime.zeros(3).read()
    profile.export(path := tmp_path / "trace.json")
    events = json.loads(path.read_text(), parse_constant=pytest.fail)["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["ts"], -e["dur"]))
    for track in names:
        ends = []
        for each in (each for each in slices if each["tid"] == track):
            ends = [end for end in ends if end > each["ts"] + 1e-4]
            assert all(each["ts"] + each["dur"] <= end + 1e-4 for end in ends)
            ends.append(each["ts"] + each["dur"])

    def enclosing(end):
        (*_, found) = (
            each
            for each in slices
            if each["tid"] == end["tid"] and each["ts"] <= end["ts"] <= each["ts"] + each["dur"]
        )
        return names[end["tid"]], found["name"]

    tails, heads = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
    assert all(tails[n]["ts"] <= heads[n]["ts"] for n in tails | heads)
    arrows = [(*enclosing(tails[n]), *enclosing(heads[n])) for n in tails]
    assert arrows.count(("ring of a", "pass_on", "a", "pass_on")) == 5
    assert arrows.count(("a", "pass_on", "b", "spin")) == 5
    assert arrows.count(("a", "pass_on", "ring of a", "pass_on reply")) == 5
    assert arrows.count(("a", "steps", "ring of a", "steps reply")) == 1
    assert {"resident", "all", "device to host"} <= {each["name"] for each in slices}


@pytest.mark.parametrize("shift", [-(10**9), 10**9])
def test_no_arrow_points_backwards_however_wrong_the_clock(runtime, tmp_path, monkeypatch, shift):
    on_host = Clock.on_host
    monkeypatch.setattr(Clock, "on_host", lambda clock, times: on_host(clock, times) + shift)
    kernel = runtime.launch(counter)
    with runtime.profile() as profile:
        kernel.call("add", 1)
    profile.export(path := tmp_path / "trace.json")
    ends = [e for e in json.loads(path.read_text())["traceEvents"] if e["ph"] in "sf"]
    assert [end["name"] for end in ends] == ["request"] * 2 + ["reply"] * 2
    assert (np.diff([end["ts"] for end in ends]) >= 0).all()


def test_misuse_is_refused_and_an_error_in_the_block_ends_the_recording(runtime):
    kernel = runtime.launch(counter)
    with pytest.raises(ValueError, match="max_events"):
        runtime.profile(max_events=0)
    with runtime.profile() as profile:
        with pytest.raises(RuntimeError, match="one profile at a time"), runtime.profile():
            pass
        with pytest.raises(RuntimeError, match="once its `with` block has ended"):
            _ = profile.messages
    assert (len(profile.messages), str(profile).startswith("A profile of")) == (0, True)
    with pytest.raises(KeyError), runtime.profile() as profile:
        _ = {}[kernel.call("add", 1)]
    assert (len(profile.messages), runtime._backend.activity.watchers) == (1, [])
    assert runtime._pool.scratch.usage().buffers == 0


def test_a_profile_survives_a_stalled_handler_and_a_fault(backend):
    code = """
        runtime = rk.Runtime()
        kernel = runtime.launch(counter)
        with runtime.profile() as profile:
            kernel.call("add", 1)
            slow = kernel.submit("sleep", 3.0)
        assert profile.messages["handled"][0] > 0 and np.isnan(profile.messages["handled"][1])
        slow.result(PATIENCE)
        with runtime.profile() as profile, pytest.raises(rk.DeviceFaultError):
            kernel.call("trap")
        assert profile.messages["failed"].tolist() == [True]
        print(profile)
    """
    assert "trap" in run_python(code, backend)


def test_nvtx_ranges_are_named_and_balanced(runtime, monkeypatch):
    nvtx, log = pytest.importorskip("nvtx"), []
    kernel = runtime.launch(counter, name="k")

    def work():
        with runtime.profile(nvtx=True) as profile, profile.span("mine"):
            kernel.call("add", 1)
            with pytest.raises(rk.HandlerError):
                kernel.call("fail", 1)
        kernel.call("add", 1)
        return len(profile.messages)

    assert work() == 2  # With the real package, which does nothing unless a tool is attached.

    class Domain:
        get_event_attributes = staticmethod(lambda message: message)
        push_range = staticmethod(log.append)
        pop_range = staticmethod(lambda: log.append("end"))

    monkeypatch.setattr(nvtx, "get_domain", lambda name: Domain)
    work()
    assert log == ["mine", "k.add", "end", "k.fail", "end", "end"]
    monkeypatch.setitem(sys.modules, "nvtx", None)
    with pytest.raises(ImportError, match="`nvtx` extra"):
        runtime.profile(nvtx=True)


def test_a_timer_lies_within_the_hosts_time_and_around_its_work(runtime):
    with pytest.raises(TypeError, match="stream must be"):
        runtime.timer("default")
    with pytest.raises(RuntimeError, match="has a time once"):
        _ = runtime.timer().seconds
    began = time.perf_counter()
    with runtime.timer() as outer, runtime.timer() as inner:
        time.sleep(0.01)
    assert 0 < inner.seconds <= outer.seconds <= time.perf_counter() - began


@pytest.mark.gpu
def test_a_timer_agrees_with_pytorchs_events_and_reuses_its_own():
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream()
    with rk.Runtime("cuda") as runtime, torch.cuda.stream(stream):
        spares = len(runtime._backend.spare_events)
        for _ in range(20):
            marks = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
            marks[0].record()
            with runtime.timer(stream) as timer:
                marks[1].record()
                torch.cuda._sleep(1_000_000)
                marks[2].record()
            marks[3].record()
            milliseconds = 1e3 * timer.seconds
            stream.synchronize()
            assert marks[1].elapsed_time(marks[2]) <= milliseconds + 1e-5
            assert milliseconds <= marks[0].elapsed_time(marks[3]) + 1e-5
        assert 2 <= len(runtime._backend.spare_events) <= max(2, spares)


def test_prometheus_scrapes_the_status(runtime):
    client = pytest.importorskip("prometheus_client")
    from ringkernel.prometheus import Collector

    (registry := client.CollectorRegistry()).register(Collector(runtime))
    kernel, buffer = (
        runtime.launch(counter, name='a "name"', mode="persistent"),
        runtime.zeros(1024),
    )
    kernel.call("add", 1)
    kernel.submit("fail", 1).exception(PATIENCE)
    eventually(lambda: kernel.call("sleep", 0) or kernel.status().longest_away)
    kernel.deactivate()
    kernel.send("add", 1)
    status = kernel.status()

    def value(name, **labels):
        return registry.get_sample_value(f"ringkernel_{name}", labels)

    names = ["handled_total", "failed_total", "queued", "resident"]
    assert [value(f"kernel_{name}", kernel=kernel.name) for name in names] == [
        status.handled,
        1,
        1,
        0,
    ]
    assert value("kernel_longest_away_seconds", kernel=kernel.name) == status.longest_away
    assert value("kernel_overlapped", kernel=kernel.name) == 1
    assert value("kernel_state", kernel=kernel.name, state="deactivated") == 1
    assert value("buffer_bytes", device="0", kind="device") == buffer.nbytes
    kernel.terminate()
    assert b"kernel=" not in client.generate_latest(registry)


def test_the_runtime_logs_a_kernels_life_and_reprs_say_where_things_stand(runtime, caplog):
    with caplog.at_level("DEBUG", "ringkernel"):
        kernel = runtime.launch(counter, name="k", mode="event")
        kernel.call("add", 1)
        where = f"on {runtime.backend}:0"
        assert repr(kernel) == f"<Kernel 'k' {where}, event, active, 1 handled, 0 queued>"
        assert repr(runtime) == f"<Runtime {where}, kernels ['k']>"
        kernel.terminate()
    assert "state {total: int64}" in repr(counter)
    assert "launched <Kernel 'k'" in caplog.text
    assert "kernel 'k' is terminated" in caplog.text
