"""A schedule comes from the cache only for the very graphs that it was made for."""

import numpy as np
import pytest
from compiled_helpers import Memory, check_calls, memory_actor

import ringkernel as rk
from ringkernel._compiled import schedules
from ringkernel._compiler.cache import remembered
from ringkernel._compiler.plan import plan_launch
from ringkernel._core.signature import Signature
from ringkernel._definitions.definition import DeviceLimits
from ringkernel._lowering import graph as g


@pytest.fixture
def scheduled(monkeypatch, tmp_path):
    """Has an entry for each time that the scheduler has run, with a cache that starts empty."""
    runs, work_out = [], schedules._work_out
    monkeypatch.setattr(schedules, "remembered", remembered)
    monkeypatch.setattr(schedules, "_work_out", lambda *x: runs.append(1) or work_out(*x))
    monkeypatch.setenv("RINGKERNEL_CACHE_DIR", str(tmp_path))
    return runs


def actor_with(step=2.0, function="add", turns=3, dtype="f4", start=0, where="a.py:1", row=0):
    x, table = g.placeholder((5,), dtype), np.zeros(2000, dtype)
    table[1000 + row] = 1  # Printing the array would leave this out.
    with g.located(where):
        part = g.apply(function, g.slice_along(x, 0, start, start + 4), step)
        (y,), _ = g.loop(turns, [part], lambda _, old: ([g.multiply(old[0], part)], []))
        z = g.gather(g.constant(table), g.checked_index(g.cast(y, "i4"), 2000, wraps=False))
    return rk.Compiled(g.Program({"x": x}, {"z": z}, Signature((("x", "x"),), "z")))


def test_any_difference_in_the_graph_or_the_launch_is_scheduled_afresh(scheduled, monkeypatch):
    graphs = {"step": 3.0, "function": "subtract", "turns": 4, "dtype": "f8", "start": 1}
    graphs |= {"where": "a.py:2", "row": 1}
    launches = {"blocks": 2, "threads": 64, "instances": 2, "limits": DeviceLimits(4, 48 << 10)}

    def definitions():
        plans = [
            plan_launch(actor_with()),
            *(plan_launch(actor_with(**{k: graphs[k]})) for k in graphs),
        ]
        plans += [plan_launch(actor_with(), **{key: launches[key]}) for key in launches]
        return [(plan.definition.preamble, plan.definition.handlers, plan.usage) for plan in plans]

    first = definitions()
    assert len(scheduled) == len(first)
    assert definitions() == first
    assert len(scheduled) == len(first)
    monkeypatch.setattr(schedules, "_STAMP", "of another release")
    plan_launch(actor_with())
    assert len(scheduled) == len(first) + 1


def test_other_weights_share_a_schedule_and_a_damaged_one_is_made_again(scheduled, tmp_path):
    plan_launch(memory_actor(0))
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"tanh", b"sinh"))
    with rk.Runtime("cpu") as runtime:
        for seed in (0, 5):
            check_calls(runtime.launch(memory_actor(seed)).methods.forward, Memory(seed))
    assert len(scheduled) == 2
