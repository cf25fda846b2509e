"""Compiles a NumPy class that reads handwritten digits, and streams real ones through its kernel.

The images are the UCI optical digits set (E. Alpaydin and C. Kaynak, 1998) as scikit-learn has it.
"""

import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import ringkernel as rk


class Reader:
    """Plain NumPy. Compiled, its attributes stay on the GPU and `read` is a message."""

    def __init__(self, model: Any) -> None:
        self.weights = [each.astype("f4") for each in model.coefs_]
        self.biases = [each.astype("f4") for each in model.intercepts_]
        self.tally = np.zeros(10, "i8")

    def read(self, image: Annotated[np.ndarray, ("u1", (8, 8))]) -> int:
        pixels = image.ravel().astype("f4") / 16
        hidden = np.maximum(pixels @ self.weights[0] + self.biases[0], 0)
        digit = int(np.argmax(hidden @ self.weights[1] + self.biases[1]))
        self.tally[digit] += 1
        return digit


def main() -> None:
    digits = load_digits()
    model = MLPClassifier((40,), learning_rate_init=0.01, random_state=0)
    expected = model.fit(digits.data / 16, digits.target).predict(digits.data / 16)

    actor = rk.compile(Reader(model))
    with tempfile.TemporaryDirectory() as folder:  # The file needs neither scikit-learn nor Reader.
        actor.save(file := Path(folder, "digits.rk"))
        print(f"Reader is compiled, and saved in {file.stat().st_size:,} bytes")
        loaded = rk.load(file)

    with rk.Runtime() as runtime:
        kernel = runtime.launch(loaded)
        read, agreed, times = kernel.methods.read, 0, []
        for image, digit in zip(digits.images.astype("u1"), expected.tolist(), strict=True):
            began = time.perf_counter_ns()
            right = int(read(image)) == digit
            times.append((time.perf_counter_ns() - began) / 1e3)
            agreed += right
        tally = kernel.snapshot()["tally"]

    p50, p99 = np.percentile(times, [50, 99])
    print(f"{agreed:,} of {len(expected):,} predictions equal scikit-learn's")
    print(f"the kernel's own tally of the digits 0 to 9: {tally.tolist()}")
    print(f"round trip on the {runtime.backend} backend: p50 {p50:.1f} µs, p99 {p99:.1f} µs")
    if agreed != len(expected) or not np.array_equal(tally, np.bincount(expected)):
        raise SystemExit("the kernel and scikit-learn disagree")


if __name__ == "__main__":
    main()
