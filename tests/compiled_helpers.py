"""A small program with weights, state and a check, and the same in NumPy. It needs no PyTorch."""

import numpy as np
from ops_helpers import normal

import ringkernel as rk
from ringkernel._core.signature import Signature
from ringkernel._lowering import graph as g

WIDTH, SLOTS = 80, 6


def weights(seed):
    return {
        "mix.weight": normal(seed, (WIDTH, WIDTH)) / np.float32(WIDTH**0.5),
        "mix.bias": normal(seed + 1, WIDTH),
    }


def memory_actor(seed=0):
    """`forward(x, slot)` adds into a slot of a table, and answers from all of the table."""
    x, slot = g.placeholder((WIDTH,), "f4"), g.placeholder((), "i8")
    table, calls = g.placeholder((SLOTS, WIDTH), "f4"), g.placeholder((), "i8")
    given = {k: g.Weight(g.placeholder(v.shape, "f4"), v) for k, v in weights(seed).items()}
    with g.located("memory.py:7"):
        row = g.checked_index(slot, SLOTS, wraps=True)
    places = g.reshape(g.add(g.multiply(row, WIDTH), g.iota(WIDTH)), (1, WIDTH))
    filled = g.scatter(table, places, x, "add")
    mixed = g.contract(given["mix.weight"].node, g.reduce("add", filled, [0]))
    (y,), _ = g.loop(2, [mixed], lambda _, old: ([g.add(old[0], given["mix.bias"].node)], []))
    return rk.Compiled(
        g.Program(
            inputs={"x": x, "slot": slot},
            outputs={"y": g.apply("tanh", y), "calls": calls},
            signature=Signature((("x", "x"), ("slot", "slot")), {"y": "y", "calls": "calls"}),
            weights=given,
            states={
                "cache.table": g.State(table, np.zeros((SLOTS, WIDTH), "f4"), filled),
                "calls": g.State(calls, np.array(10), g.add(calls, 1)),
            },
            aliases={"tied.bias": "mix.bias", "counter": None},
        )
    )


class Memory:
    def __init__(self, seed=0):
        self.weights, self.table, self.calls = weights(seed), np.zeros((SLOTS, WIDTH)), 10

    def forward(self, x, slot):
        self.table[slot] += x
        self.calls += 1
        y = self.weights["mix.weight"] @ self.table.sum(0) + 2 * self.weights["mix.bias"]
        return {"y": np.tanh(y), "calls": self.calls - 1}


def check_calls(forward, reference, count=3, seed=0):
    for n in range(seed, seed + count):
        x, slot = normal(n, WIDTH) / 4, n % SLOTS - 2
        found, expected = forward(x, slot), reference.forward(x, slot)
        np.testing.assert_allclose(found["y"], expected["y"], atol=2e-5)
        assert found["calls"] == expected["calls"]
