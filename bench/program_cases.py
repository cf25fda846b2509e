"""Streaming programs as a NumPy user writes them, which `rk.compile` takes as they stand.

PROGRAMS has each class, and a function from a generator to a method's name and its argument.
"""

from typing import Annotated

import numpy as np

f4 = np.float32


class Kalman:
    """Tracks 6 positions and their speeds, and ignores a measurement that is too far off."""

    def __init__(self):
        self.F = np.eye(12) + 0.01 * np.eye(12, k=6)
        self.H = np.eye(6, 12) + 0.1 * np.random.default_rng(1).standard_normal((6, 12))
        self.Q, self.R = 1e-3 * np.eye(12), 0.1 * np.eye(6)
        self.x, self.P = np.zeros(12), np.eye(12)
        self.rejected = 0

    def predict(self):
        self.x = self.F @ self.x
        self.P = self.F @ self.P @ self.F.T + self.Q

    def update(self, z: Annotated[np.ndarray, ("f8", 6)], gate: float = 60.0):
        self.predict()
        innovation = z - self.H @ self.x
        S = self.H @ self.P @ self.H.T + self.R
        distance = innovation @ np.linalg.solve(S, innovation)
        if distance > gate:
            self.rejected += 1
            return self.x, distance
        K = np.linalg.solve(S, self.H @ self.P).T
        self.x = self.x + K @ innovation
        self.P -= K @ self.H @ self.P
        return self.x, distance


def cart_pole(x, v, angle, spin, force):
    s, c = np.sin(angle), np.cos(angle)
    push = (force + 0.05 * spin * spin * s) / 1.1
    turn = (9.8 * s - c * push) / (0.5 * (4 / 3 - 0.1 * c * c / 1.1))
    return (
        x + 0.02 * v,
        v + 0.02 * (push - 0.05 * turn * c / 1.1),
        angle + 0.02 * spin,
        spin + 0.02 * turn,
    )


class Mppi:
    """Balances a pole by 4,096 random rollouts. Judge it by the pole staying up."""

    def __init__(self):
        self.plan, self.random = np.zeros(30, f4), np.random.default_rng(0)

    def act(self, observed: Annotated[np.ndarray, ("f4", 4)]):
        noise = 4 * self.random.standard_normal((30, 4096), dtype=f4)
        x, v, angle, spin = observed
        cost = np.zeros(4096, f4)
        for t in range(30):
            x, v, angle, spin = cart_pole(
                x, v, angle, spin, np.clip(self.plan[t] + noise[t], -10, 10)
            )
            cost += x**2 + 0.1 * v**2 + 50 * angle**2 + 0.5 * spin**2
        weight = np.exp(-(cost - cost.min()) / 10)
        plan = self.plan + noise @ weight / weight.sum()
        self.plan = np.append(plan[1:], f4(0))
        return plan[0]


class Fir:
    """A filter of 257 taps, by overlap-add."""

    def __init__(self):
        taps = np.sinc(0.2 * (np.arange(257) - 128)) * 0.2 * np.hamming(257)
        self.response, self.tail = np.fft.rfft(taps, 1024).astype("c8"), np.zeros(512, f4)

    def filter(self, block: Annotated[np.ndarray, ("f4", 512)]):
        y = np.fft.irfft(np.fft.rfft(block, 1024) * self.response)
        out = y[:512] + self.tail
        self.tail = y[512:]
        return out


class Nearest:
    def __init__(self):
        self.points = np.random.default_rng(2).standard_normal((20_000, 64), dtype=f4)
        self.norms = (self.points**2).sum(1)

    def search(self, query: Annotated[np.ndarray, ("f4", 64)]):
        distance = self.norms - 2 * (self.points @ query)
        best = np.argpartition(distance, 10)[:10]
        return best[np.argsort(distance[best])]


class Optics:
    """A wavefront sensor of 16 x 16 spots drives a mirror of 277 actuators."""

    def __init__(self):
        self.control = np.random.default_rng(3).standard_normal((277, 512), dtype=f4) / 20
        self.dark, self.offsets = np.full((64, 64), 100, f4), np.arange(4, dtype=f4) - 1.5
        self.command, self.gain, self.leak = np.zeros(277, f4), 0.4, 0.99

    def step(self, frame: Annotated[np.ndarray, ("u2", (64, 64))]):
        spots = np.maximum(frame - self.dark, 0).reshape(16, 4, 16, 4)
        flux = spots.sum((1, 3)) + 1e-6
        slopes = np.concatenate(
            [
                (spots.sum(1) @ self.offsets / flux).ravel(),
                (self.offsets @ spots.sum(3) / flux).ravel(),
            ]
        )
        self.command = np.clip(
            self.leak * self.command - self.gain * (self.control @ slopes), -1, 1
        )
        return self.command


PROGRAMS = {
    "kalman": (Kalman, lambda g: ("update", g.standard_normal(6))),
    "mppi": (Mppi, lambda g: ("act", g.uniform(-0.2, 0.2, 4).astype(f4))),
    "fir": (Fir, lambda g: ("filter", g.standard_normal(512, dtype=f4))),
    "nearest": (Nearest, lambda g: ("search", g.standard_normal(64, dtype=f4))),
    "optics": (Optics, lambda g: ("step", g.integers(90, 900, (64, 64)).astype("u2"))),
}
