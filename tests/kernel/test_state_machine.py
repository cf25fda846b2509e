"""The rings and the lifecycle against a model, with a ring and stamps small enough to wrap."""

import collections

import numpy as np
import pytest
from helpers import PATIENCE, eventually
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import ringkernel as rk
from ringkernel._compiler import plan

words = rk.Vector("u4", 2000)
# Each reply depends on every message before it, so one lost, repeated or swapped changes the rest.
chain = rk.Actor(
    state=[("digest", "u4")],
    emits={"digest": "u4"},
    handlers={
        "mix": rk.Handler(
            """
            reply.resize(request.size());
            for (int i : ctx.range(request.size())) reply[i] = request[i] ^ state.digest;
            ctx.sync();
            if (!ctx.leader()) return;
            state.digest = state.digest * 31 + request.size() + 1;
            if (request.size() % 5 == 1) emit.digest(state.digest);
            if (request.size() % 7 == 3) ctx.fail(request.size());
            """,
            request=words,
            reply=words,
            scope="block",
        )
    },
)
lengths = st.one_of(st.integers(0, 30), st.integers(0, 70), st.sampled_from([64, 65, 500, 2000]))


@pytest.fixture(autouse=True)
def four_bit_stamps(monkeypatch):
    monkeypatch.setattr(plan, "STAMP_BITS", 4)


class Model(RuleBasedStateMachine):
    def __init__(self, launch):
        super().__init__()
        self.launch, self.kernel = launch, None
        self.random = np.random.default_rng(0)
        self.digest = self.handled = self.failed = 0
        self.active = True
        self.waiting = []  # Accepted while deactivated.
        self.replies, self.emits = [], collections.deque()

    @initialize(
        capacity=st.sampled_from([1, 2, 3, 20]),
        lease=st.sampled_from([0.0002, 0.01, None]),
        idle=st.sampled_from([0, 0.0005, None]),
    )
    def start(self, capacity, lease, idle):
        self.kernel = self.launch(chain, capacity=capacity, lease=lease, idle=idle, threads=64)
        self.parks = idle is not None

    def apply(self, request, future):
        failed = len(request) % 7 == 3
        if future:
            self.replies.append(
                (future, None if failed else request ^ np.uint32(self.digest), len(request))
            )
        self.digest = (self.digest * 31 + len(request) + 1) % 2**32
        self.handled += 1
        self.failed += failed
        if len(request) % 5 == 1:
            self.emits.append(self.digest)

    @rule(sizes=st.lists(lengths, min_size=1, max_size=25), one_way=st.booleans())
    def post(self, sizes, one_way):
        method = self.kernel.send if one_way else self.kernel.submit
        for size in sizes:
            request = self.random.integers(0, 2**32, size, "u4")
            if self.active:
                self.apply(request, method("mix", request, timeout=PATIENCE))
            elif len(self.waiting) < self.kernel.capacity:
                self.waiting.append((request, method("mix", request, timeout=0)))
            else:
                with pytest.raises(rk.QueueFullError):
                    method("mix", request, timeout=0)

    @precondition(lambda self: self.active)
    @rule(size=lengths.filter(lambda size: size % 7 != 3))
    def call(self, size):
        request = self.random.integers(0, 2**32, size, "u4")
        reply = self.kernel.call("mix", request, timeout=PATIENCE)
        assert np.array_equal(reply, request ^ np.uint32(self.digest))
        self.apply(request, None)

    @rule()
    def check_replies_and_emits(self):
        while self.replies:
            future, expected, code = self.replies.pop()
            if expected is None:
                assert future.exception(PATIENCE).code == code
            else:
                assert np.array_equal(future.result(PATIENCE), expected)
        while self.emits:
            assert self.kernel.receive(PATIENCE) == ("digest", self.emits.popleft())

    @rule()
    def snapshot(self):
        assert self.kernel.snapshot(timeout=PATIENCE) == {"digest": self.digest}
        status = self.kernel.status()
        assert (status.handled, status.failed) == (self.handled, self.failed)
        assert (status.queued, status.dropped) == (len(self.waiting), 0)

    @rule(digest=st.integers(0, 2**32 - 1))
    def update(self, digest):
        self.kernel.update({"digest": digest}, timeout=PATIENCE)
        self.digest = digest

    @rule()
    def deactivate(self):
        self.snapshot()
        self.kernel.deactivate(timeout=PATIENCE)
        self.active = False

    @rule()
    def activate(self):
        self.kernel.activate()
        self.active = True
        while self.waiting:
            self.apply(*self.waiting.pop(0))

    @precondition(lambda self: self.parks)
    @rule()
    def let_it_park(self):
        eventually(lambda: not self.kernel.status().resident)

    @invariant()
    def is_in_the_right_state(self):
        assert self.kernel.status().state in (
            ("active", "stalled") if self.active else ("deactivated",)
        )

    def teardown(self):
        if self.kernel:
            self.kernel.terminate()
            for message in self.waiting:
                self.apply(*message)
            self.check_replies_and_emits()
            assert self.kernel.status().handled == self.handled
            with pytest.raises(rk.KernelTerminatedError):
                self.kernel.receive(0)


def test_messages_are_handled_once_and_in_order(launch):
    run_state_machine_as_test(
        lambda: Model(launch), settings=settings(max_examples=25, stateful_step_count=25)
    )


@pytest.mark.parametrize("burst", [1, 2])
def test_a_stale_tail_never_passes_for_a_new_message(launch, burst):
    """Long messages come exactly one period of the stamp apart, at each phase of it in turn.

    Alone, messages take the two front slots in turn. In pairs they take one front and one back.
    """
    kernel = launch("echo", capacity=2, threads=64)
    random = np.random.default_rng(1)
    period = 2 * 15
    for index in range(3 * period * period // 2):
        size = 256 if index % period == 2 * (index // (3 * period)) else 1
        sent = [random.bytes(size) for _ in range(burst)]
        futures = [kernel.submit("echo", data) for data in sent]
        assert [future.result(PATIENCE).tobytes() for future in futures] == sent
