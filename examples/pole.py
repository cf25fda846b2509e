"""A NumPy class that balances a simulated pole, run as it is and as a kernel, and plotted.

python examples/pole.py [FILE.png] [--steps COUNT]
"""

import argparse
import time
from typing import Annotated, Any

import numpy as np
from matplotlib.figure import Figure

import ringkernel as rk

f4 = np.float32
STEP, SHOVE_AT = 0.02, 150  # In seconds, and in steps.


def cart_pole(x: Any, v: Any, angle: Any, spin: Any, force: Any) -> tuple[Any, Any, Any, Any]:
    """One step, for one cart or for an array of them."""
    s, c = np.sin(angle), np.cos(angle)
    push = (force + 0.05 * spin * spin * s) / 1.1
    turn = (9.8 * s - c * push) / (0.5 * (4 / 3 - 0.1 * c * c / 1.1))
    speed_up = push - 0.05 * turn * c / 1.1
    return x + STEP * v, v + STEP * speed_up, angle + STEP * spin, spin + STEP * turn


class Mppi:
    """Tries 4,096 random changes to its plan of 30 steps, and moves the plan toward the best."""

    def __init__(self) -> None:
        self.plan, self.random = np.zeros(30, f4), np.random.default_rng(0)

    def act(self, observed: Annotated[np.ndarray, ("f4", 4)]) -> Any:
        noise = 4 * self.random.standard_normal((30, 4096), dtype=f4)
        x, v, angle, spin = observed
        cost = np.zeros(4096, f4)
        for t in range(30):
            force = np.clip(self.plan[t] + noise[t], -10, 10)
            x, v, angle, spin = cart_pole(x, v, angle, spin, force)
            cost += x**2 + 0.1 * v**2 + 50 * angle**2 + 0.5 * spin**2
        weight = np.exp(-(cost - cost.min()) / 10)
        plan = self.plan + noise @ weight / weight.sum()
        self.plan = np.append(plan[1:], f4(0))
        return plan[0]


def balance(controller: Mppi, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The pole's angle after each step, in degrees, and how long each answer took, in µs."""
    x, v, angle, spin = 0.0, 0.0, 0.2, 0.0
    angles, latencies = np.empty(steps), np.empty(steps)
    for step in range(steps):
        observed, began = np.array([x, v, angle, spin], f4), time.perf_counter()
        force = controller.act(observed)
        latencies[step] = 1e6 * (time.perf_counter() - began)
        spin -= 1.0 if step == SHOVE_AT else 0.0
        x, v, angle, spin = cart_pole(x, v, angle, spin, np.clip(force, -10, 10))
        angles[step] = np.degrees(angle)
    return angles, latencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default="pole.png")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()

    runs = {"NumPy": balance(Mppi(), arguments.steps)}
    with rk.Runtime() as runtime:
        kernel = runtime.launch(rk.compile(Mppi()))
        runs[f"ringkernel ({runtime.backend})"] = balance(kernel.methods, arguments.steps)

    figure = Figure(figsize=(8, 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    seconds = STEP * np.arange(arguments.steps)
    for name, (angles, latencies) in runs.items():
        median = np.median(latencies)
        print(f"{name:18} {median:9,.1f} µs a step; the pole ends at {angles[-1]:+.1f}°")
        above.plot(seconds, angles, label=name)
        below.semilogy(seconds, latencies)
    above.set(ylabel="angle, degrees")
    below.set(xlabel="simulated seconds", ylabel="latency, µs")
    above.legend()
    figure.savefig(arguments.file)
    print(f"saved {arguments.file}")


if __name__ == "__main__":
    main()
