"""Learners, decoders and market features, in the ways that people write them in NumPy."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

Features = Annotated[np.ndarray, ("f8", 4)]
Levels = Annotated[np.ndarray, ("f8", (5, 2))]


class Quote(NamedTuple):
    bid: float
    ask: float


class BookFeatures:
    def __init__(self):
        self.mids = np.full(8, 100.0)
        self.stats = {"volume": 0.0, "ticks": 0}

    def on_book(self, bids: Levels, asks: Levels, size: float = 6.0):
        (bid, bid_size), (ask, ask_size) = bids[0], asks[0]
        self.mids = np.roll(self.mids, -1)
        self.mids[-1] = (bid * ask_size + ask * bid_size) / (bid_size + ask_size)
        self.stats["volume"] += bids[:, 1].sum()
        self.stats["ticks"] += 1
        left, cost = size, 0.0
        for price, quantity in asks:
            taken = min(left, quantity)
            cost += taken * price
            left -= taken
            if left <= 0:
                break
        returns = np.diff(np.log(self.mids))
        gains = returns[returns > 0].sum()
        slope = np.polyfit(np.arange(8), self.mids, 1)[0]
        half = max(0.01, 10 * returns.std(ddof=1))
        quote = Quote(round(self.mids[-1] - half, 2), round(self.mids[-1] + half, 2))
        return quote, np.array([cost / size, gains, slope, self.stats["volume"]])


class Book:
    def __init__(self):
        self.depth = np.zeros((2, 16), dtype=np.int32)

    def on_order(self, is_buy: bool, tick: int, quantity: int):
        side = 0 if is_buy else 1
        assert 0 <= tick < 16, "the price is off the book"
        self.depth[side, tick] = max(0, self.depth[side, tick] + quantity)
        bids = np.where(self.depth[0] > 0)[0]
        best = bids.max() if len(bids) else -1
        return best, np.searchsorted(np.cumsum(self.depth[1]), 5)


class KMeans:
    def __init__(self):
        self.centres = np.random.default_rng(0).normal(size=(3, 2))
        self.counts = np.zeros(3, dtype=int)

    def add(self, point: Annotated[np.ndarray, ("f8", 2)]):
        k = np.linalg.norm(self.centres - point, axis=1).argmin()
        self.counts[k] += 1
        self.centres[k] += (point - self.centres[k]) / self.counts[k]
        return k

    def fit(self, X: Annotated[np.ndarray, ("f8", (12, 2))]):
        for _ in range(3):
            labels = ((X[:, None, :] - self.centres[None]) ** 2).sum(-1).argmin(1)
            for k in range(len(self.centres)):
                members = X[labels == k]
                if len(members) > 0:
                    self.centres[k] = members.mean(axis=0)
        return labels, np.bincount(labels, minlength=3)


class Viterbi:
    def __init__(self):
        g = np.random.default_rng(1)
        self.A, self.B = g.dirichlet(np.ones(3), 3), g.dirichlet(np.ones(4), 3)
        self.belief = np.ones(3) / 3

    def filter(self, symbol: int):
        self.belief = self.B[:, symbol] * (self.belief @ self.A)
        self.belief /= self.belief.sum()
        return -np.sum(self.belief * np.log2(self.belief))

    def decode(self, symbols: Annotated[np.ndarray, ("i8", 20)]):
        T, N = len(symbols), self.A.shape[0]
        score, back = np.zeros((T, N)), np.zeros((T, N), dtype=int)
        score[0] = np.log(self.belief * self.B[:, symbols[0]])
        for t in range(1, T):
            options = score[t - 1][:, None] + np.log(self.A)
            back[t] = np.argmax(options, axis=0)
            score[t] = np.max(options, axis=0) + np.log(self.B[:, symbols[t]])
        path = [int(np.argmax(score[-1]))]
        for t in reversed(range(1, T)):
            path.append(back[t, path[-1]])
        return np.array(path[::-1])


class Warping:
    def __init__(self):
        self.template = np.sin(np.linspace(0, 3, 10))

    def distance(self, x: Annotated[np.ndarray, ("f8", 8)]):
        n, m = len(x), len(self.template)
        D = np.full((n + 1, m + 1), np.inf)
        D[0, 0] = 0
        for i in range(1, n + 1):
            for j in range(max(1, i - 3), min(m, i + 3) + 1):
                best = min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
                D[i, j] = abs(x[i - 1] - self.template[j - 1]) + best
        return D[n, m]


class LinUcb:
    def __init__(self, arms=3):
        self.A = [np.identity(4) for _ in range(arms)]
        self.b = [np.zeros(4) for _ in range(arms)]

    def choose(self, x: Features):
        best, best_score = 0, -np.inf
        for arm, (A, b) in enumerate(zip(self.A, self.b, strict=True)):
            inverse = np.linalg.inv(A)
            score = (inverse @ b) @ x + np.sqrt(x @ inverse @ x)
            if score > best_score:
                best, best_score = arm, score
        return best

    def reward(self, arm: int, x: Features, reward: float):
        self.A[arm] += np.outer(x, x)
        self.b[arm] += reward * x


class Ucb:
    def __init__(self):
        self.counts, self.values = np.zeros(3), np.zeros(3)

    def select(self):
        for arm in range(len(self.counts)):
            if self.counts[arm] == 0:
                return arm
        return int(np.argmax(self.values + np.sqrt(2 * np.log(self.counts.sum()) / self.counts)))

    def learn(self, reward: float):
        arm = self.select()
        self.counts[arm] += 1
        self.values[arm] += (reward - self.values[arm]) / self.counts[arm]
        return arm


def softmax(z):
    e = np.exp(z - np.max(z, axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


class Learner:
    def __init__(self):
        self.t = 0

    def _step(self, grads):
        self.t += 1


class Adam(Learner):
    def __init__(self):
        super().__init__()
        g = np.random.default_rng(2)
        self.params = {"W1": g.normal(size=(4, 6)), "W2": g.normal(size=(6, 3))}
        self.m = {name: np.zeros_like(p) for name, p in self.params.items()}
        self.v = {name: np.zeros_like(p) for name, p in self.params.items()}

    def _step(self, grads):
        super()._step(grads)
        for name, p in self.params.items():
            self.m[name] = 0.9 * self.m[name] + 0.1 * grads[name]
            self.v[name] = 0.999 * self.v[name] + 0.001 * grads[name] ** 2
            m, v = self.m[name] / (1 - 0.9**self.t), self.v[name] / (1 - 0.999**self.t)
            p -= 0.01 * m / (np.sqrt(v) + 1e-8)

    def train(self, X: Annotated[np.ndarray, ("f8", (5, 4))], y: Annotated[np.ndarray, (int, 5)]):
        hidden = np.maximum(0, X @ self.params["W1"])
        p = softmax(hidden @ self.params["W2"])
        loss = -np.log(p[range(len(y)), y]).mean()
        p[np.arange(len(y)), y] -= 1
        back = p @ self.params["W2"].T
        back[hidden <= 0] = 0
        self._step({"W1": X.T @ back, "W2": hidden.T @ p})
        return loss


class Neighbours:
    def __init__(self):
        g = np.random.default_rng(3)
        self.X, self.y = g.normal(size=(40, 4)), g.integers(0, 3, 40)

    def classify(self, x: Features):
        nearest = np.argsort(np.sum(np.square(self.X - x), axis=1))[:5]
        return np.bincount(self.y[nearest]).argmax()


class Anomaly:
    def __init__(self):
        self.history = np.random.default_rng(4).normal(size=(12, 4))

    def score(self, x: Features):
        d = x - self.history.mean(axis=0)
        C = np.cov(self.history, rowvar=False)
        self.history = np.vstack([self.history[1:], x])
        related = np.corrcoef(self.history[:, 0], self.history[:, 1])[0, 1]
        return d @ np.linalg.pinv(C) @ d, np.linalg.eigvalsh(C)[-1], related


class Tree:
    def __init__(self):
        self.feature, self.threshold = np.array([0, 1, -1, -1, -1]), np.zeros(5)
        self.left, self.right = [1, 3, -1, -1, -1], [2, 4, -1, -1, -1]
        self.value = np.arange(5.0)

    def predict(self, x: Features):
        node = 0
        while self.feature[node] >= 0:
            is_left = x[self.feature[node]] <= self.threshold[node]
            node = self.left[node] if is_left else self.right[node]
        return self.value[node]


class Particles:
    """Its numbers are random, so it is judged by how well it tracks."""

    def __init__(self, n=500):
        self.rng = np.random.default_rng(5)
        self.x, self.w = self.rng.uniform(-5, 5, n), np.ones(n) / n

    def step(self, z: float):
        n = self.x.size
        self.x += self.rng.normal(0, 0.2, size=n)
        self.w *= np.exp(-0.5 * ((z - self.x) / 0.3) ** 2) + 1e-300
        self.w /= np.sum(self.w)
        if 1.0 / np.sum(self.w**2) < n / 2:
            self.x = self.x[self.rng.choice(n, size=n, p=self.w)]
            self.w.fill(1.0 / n)
        return np.average(self.x, weights=self.w)


class Thompson:
    """Likewise, by which arm it settles on."""

    def __init__(self):
        self.rng = np.random.default_rng(6)
        self.wins, self.losses = np.ones(3), np.ones(3)

    def choose(self, epsilon: float = 0.1):
        if self.rng.random() < epsilon:
            return self.rng.integers(3)
        return np.argmax(self.rng.beta(self.wins, self.losses))

    def learn(self, arm: int, won: bool):
        self.wins[arm] += won
        self.losses[arm] += not won


def levels(g, sign):
    return np.column_stack([100 + sign * np.cumsum(g.uniform(0.1, 1, 5)), g.uniform(1, 4, 5)])


PROGRAMS = {
    BookFeatures: lambda g: [("on_book", levels(g, -1), levels(g, 1))],
    Book: lambda g: [
        ("on_order", is_buy, int(g.integers(16)), int(g.integers(-2, 9)))
        for is_buy in (False, True)
    ],
    KMeans: lambda g: [("add", g.normal(size=2)), ("fit", g.normal(size=(12, 2)))],
    Viterbi: lambda g: [("filter", int(g.integers(4))), ("decode", g.integers(4, size=20))],
    Warping: lambda g: [("distance", g.normal(size=8))],
    LinUcb: lambda g: [
        ("reward", int(g.integers(3)), g.normal(size=4), g.normal()),
        ("choose", g.normal(size=4)),
    ],
    Ucb: lambda g: [("learn", g.random()), ("learn", g.random()), ("select",)],
    Adam: lambda g: [("train", g.normal(size=(5, 4)), g.integers(3, size=5))],
    Neighbours: lambda g: [("classify", g.normal(size=4))],
    Anomaly: lambda g: [("score", g.normal(size=4))],
    Tree: lambda g: [("predict", g.normal(size=4)) for _ in range(2)],
}
