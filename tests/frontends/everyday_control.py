"""Controllers and estimators, in the ways that people write them in NumPy."""

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import Annotated

import numpy as np
from numpy.linalg import inv, norm

Vec2 = Annotated[np.ndarray, ("f8", 2)]
Vec3 = Annotated[np.ndarray, ("f8", 3)]


@dataclass
class Pid:
    kp: float = 2.0
    ki: float = 0.5
    kd: float = 0.1
    limits: tuple = (-1.0, 1.0)
    integral: float = 0.0
    last_error: float = 0.0

    def update(self, setpoint: float, measured: float, dt: float = 0.01):
        if dt <= 0:
            raise ValueError("dt must be positive")
        error = setpoint - measured
        derivative = (error - self.last_error) / dt
        self.last_error = error
        raw = self.kp * error + self.ki * self.integral + self.kd * derivative
        low, high = self.limits
        output = max(low, min(high, raw))
        if output == raw or np.sign(error) != np.sign(raw):
            self.integral += error * dt
        return output

    def reset(self):
        self.integral = self.last_error = 0.0


class Smoother:
    """Its mean and its sum start as the integer 0."""

    def __init__(self, alpha=0.2):
        self.alpha, self.value, self.total, self.n = alpha, 0, 0, 0

    def update(self, x: float):
        if not self.n:
            self.value = x
        else:
            self.value += self.alpha * (x - self.value)
        self.total += x
        self.n += 1
        return self.value, self.total / self.n


class Cascade:
    def __init__(self):
        self.outer = Pid(kp=1.0)
        self.inner = [Pid(kp=k, limits=(-5, 5)) for k in (3.0, 4.0)]

    def step(self, target: float, position: float, speeds: Vec2):
        wanted = self.outer.update(target, position)
        return np.array([pid.update(wanted, v) for pid, v in zip(self.inner, speeds, strict=True)])


def wrap(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


class Ekf:
    def __init__(self):
        self.x = np.zeros((3, 1))
        self.P = np.diag([1.0, 1.0, 0.1])
        self.Q = np.diag([0.1, 0.1, np.deg2rad(1.0)]) ** 2
        self.R = np.diag([0.3, 0.05])
        self.landmarks = np.array([[5.0, 2.0], [-3.0, 4.0], [1.0, -6.0]])

    def predict(self, v: float, w: float, dt: float = 0.1):
        yaw = self.x[2, 0]
        B = np.array([[dt * math.cos(yaw), 0], [dt * math.sin(yaw), 0], [0.0, dt]])
        self.x = self.x + B @ np.array([[v], [w]])
        F = np.eye(3)
        F[0, 2] = -dt * v * math.sin(yaw)
        F[1, 2] = dt * v * math.cos(yaw)
        self.P = F.dot(self.P).dot(F.T) + self.Q

    def correct(self, landmark: int, z: Vec2):
        dx, dy = self.landmarks[landmark] - self.x[:2, 0]
        q = dx**2 + dy**2
        y = z - np.array([np.sqrt(q), np.arctan2(dy, dx) - self.x[2, 0]])
        y[1] = wrap(y[1])
        H = np.array([[-dx / np.sqrt(q), -dy / np.sqrt(q), 0], [dy / q, -dx / q, -1]])
        K = self.P @ H.T @ inv(H @ self.P @ H.T + self.R)
        self.x += K @ y.reshape(-1, 1)
        rest = np.eye(len(self.x)) - K @ H
        self.P = rest @ self.P @ rest.T + K @ self.R @ K.T
        return {"pose": self.x.flatten(), "spread": np.trace(self.P)}


class Ukf:
    def __init__(self, move, see, n=4):
        self.move, self.see, self.n, self.lam = move, see, n, 3.0 - n / 2
        self.x, self.P = np.ones(n), np.eye(n)
        self.W = np.full(2 * n + 1, 0.5 / (n + self.lam))
        self.W[0] = self.lam / (n + self.lam)

    def _sigmas(self):
        L = np.linalg.cholesky((self.n + self.lam) * self.P)
        points = [self.x]
        for i in range(self.n):
            points.append(self.x + L[:, i])
            points.append(self.x - L[:, i])
        return np.array(points)

    def step(self, z: Vec2):
        X = np.array([self.move(s) for s in self._sigmas()])
        x = np.dot(self.W, X)
        P = sum(w * np.outer(d, d) for w, d in zip(self.W, X - x, strict=True))
        P += 0.01 * np.identity(self.n)
        Z = np.apply_along_axis(self.see, 1, X)
        mean = np.average(Z, axis=0, weights=self.W)
        S = np.einsum("i,ij,ik->jk", self.W, Z - mean, Z - mean) + 0.1 * np.eye(2)
        K = (X - x).T @ np.diag(self.W) @ (Z - mean) @ inv(S)
        self.x, self.P = x + K @ (z - mean), P - K @ S @ K.T
        self.P = (self.P + self.P.T) / 2
        return self.x.copy()


def ukf():
    return Ukf(
        lambda s: np.r_[s[:2] + 0.1 * s[2:], s[2:]],
        lambda s: np.array([np.hypot(s[0], s[1]), s[0] - s[1]]),
    )


class Mahony:
    def __init__(self):
        self.q, self.bias = np.array([1.0, 0.0, 0.0, 0.0]), np.zeros(3)

    @staticmethod
    def _product(p, q):
        return np.hstack(
            [p[0] * q[0] - p[1:] @ q[1:], p[0] * q[1:] + q[0] * p[1:] + np.cross(p[1:], q[1:])]
        )

    @property
    def gravity(self):
        w, x, y, z = self.q
        return np.array([2 * (x * z - w * y), 2 * (w * x + y * z), w * w - x * x - y * y + z * z])

    def update(self, gyro: Vec3, accel: Vec3, dt: float = 0.01):
        omega = np.copy(gyro)
        if (size := norm(accel)) > 0:
            error = np.cross(accel / size, self.gravity)
            self.bias -= 0.3 * error * dt
            omega += error - self.bias
        self.q += 0.5 * self._product(self.q, np.array([0, *omega])) * dt
        self.q /= norm(self.q)
        return self.q

    def euler(self):
        w, x, y, z = self.q
        roll = math.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
        sine = 2 * (w * y - z * x)
        pitch = math.copysign(math.pi / 2, sine) if abs(sine) >= 1 else math.asin(sine)
        return np.degrees([roll, pitch])


class Arm:
    """Inverse kinematics by damped Newton steps."""

    LENGTHS = np.array([1.0, 0.8, 0.5])

    def __init__(self):
        self.angles = np.array([0.3, 0.3, 0.3])

    def _tip(self, angles):
        total = np.cumsum(angles)
        return np.array(
            [np.sum(self.LENGTHS * np.cos(total)), np.sum(self.LENGTHS * np.sin(total))]
        )

    def reach(self, target: Vec2, tolerance: float = 1e-6):
        angles = self.angles.copy()
        for steps in range(100):  # noqa: B007
            error = target - self._tip(angles)
            if norm(error) < tolerance:
                break
            J = np.zeros((2, 3))
            for j in range(3):
                nudged = angles.copy()
                nudged[j] += 1e-4
                J[:, j] = (self._tip(nudged) - self._tip(angles)) / 1e-4
            angles += 0.5 * J.T @ np.linalg.solve(J @ J.T + 0.01 * np.eye(2), error)
        else:
            return self.angles, -1
        self.angles = angles
        return angles, steps


class ConjugateGradients:
    def __init__(self, n=8):
        self.A = 4 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
        self.x = np.zeros(n)

    def solve(self, b: Annotated[np.ndarray, ("f8", 8)]):
        r = b - self.A @ self.x
        p, old, k = r.copy(), r @ r, 0
        while np.sqrt(old) > 1e-6 and k < 50:
            Ap = self.A @ p
            alpha = old / (p @ Ap)
            self.x += alpha * p
            r -= alpha * Ap
            new = r @ r
            p = r + (new / old) * p
            old = new
            k += 1
        return self.x, k


class Lqr:
    def __init__(self):
        self.A, self.B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
        self.K = np.zeros((1, 2))

    def design(self, effort: float):
        A, B, P = self.A, self.B, np.eye(2)
        while True:
            K = np.linalg.solve(effort + B.T @ P @ B, B.T @ P @ A)
            following = np.eye(2) + A.T @ P @ (A - B @ K)
            if np.allclose(following, P, atol=1e-4):
                break
            P = following
        self.K = K

    def control(self, x: Vec2) -> float:
        return float((-self.K @ x).item())


class Mode(Enum):
    IDLE = 0
    HEATING = 1
    COOLING = 2


@dataclass
class Thermostat:
    settings: dict = field(default_factory=lambda: {"low": -0.5, "high": 0.5})
    mode: Mode = Mode.IDLE
    switches: int = 0

    def read(self, temperature: float):
        before = self.mode
        if self.mode is Mode.IDLE:
            if temperature < self.settings["low"]:
                self.mode = Mode.HEATING
            elif temperature > self.settings["high"]:
                self.mode = Mode.COOLING
        elif -0.5 < temperature < 0.5:
            self.mode = Mode.IDLE
        self.switches += self.mode != before
        return self.mode.value


class PurePursuit:
    def __init__(self):
        t = np.linspace(0, 6, 40)
        self.path, self.index = np.column_stack([t, np.sin(t)]), 0

    def steer(self, position: Vec2, yaw: float):
        distances = norm(self.path - position, axis=1)
        self.index = max(self.index, int(np.argmin(distances)))
        ahead = self.index
        while ahead + 1 < len(self.path) and distances[ahead] < 1.5:
            ahead += 1
        dx, dy = self.path[ahead] - position
        return math.atan2(2.0 * math.sin(math.atan2(dy, dx) - yaw), 1.5), ahead


class Pendulum:
    def __init__(self):
        self.y, self.t = np.array([1.0, 0.0]), 0.0

    def advance(self, torque: float, steps: int = 4):
        def slope(t, y):
            return np.array([y[1], torque * np.cos(t) - 9.81 * np.sin(y[0])])

        h = 0.01
        for _ in range(steps):
            k1 = slope(self.t, self.y)
            k2 = slope(self.t + h / 2, self.y + h / 2 * k1)
            k3 = slope(self.t + h / 2, self.y + h / 2 * k2)
            k4 = slope(self.t + h, self.y + h * k3)
            self.y = self.y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            self.t += h
        return tuple(self.y)


# What makes each object, and from a generator a round of calls: a method's name and its arguments.
PROGRAMS = {
    Pid: lambda g: [("update", *g.normal(0, 0.05, 2).tolist()), ("update", 0.1, 0.0, 5.0)],
    Smoother: lambda g: [("update", g.normal())],
    Cascade: lambda g: [("step", g.normal(), g.normal(), g.normal(size=2))],
    Ekf: lambda g: [("predict", 1.0, g.normal()), ("correct", int(g.integers(3)), g.random(2))],
    ukf: lambda g: [("step", g.uniform(1, 2, 2))],
    Mahony: lambda g: [
        ("update", g.normal(size=3), g.normal(size=3) * g.integers(2)),
        ("euler",),
    ],
    Arm: lambda g: [("reach", g.uniform(0.5, 1.2, 2), 1e-2)],
    ConjugateGradients: lambda g: [("solve", g.normal(size=8))],
    Lqr: lambda g: [("design", g.uniform(0.01, 0.1)), ("control", g.normal(size=2))],
    Thermostat: lambda g: [("read", g.normal()) for _ in range(3)],
    PurePursuit: lambda g: [("steer", g.uniform(0, 3, 2), g.normal())],
    Pendulum: lambda g: [("advance", g.normal()), ("advance", 0.0, int(g.integers(3)))],
}
