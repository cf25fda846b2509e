"""The network of digits.py, written by hand in CUDA C++. Each digit is one message.

The images are the UCI optical digits set (E. Alpaydin and C. Kaynak, 1998) as scikit-learn has it.
"""

import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import ringkernel as rk

HIDDEN = 40
WEIGHTS = [
    ("w1", "f4", (64, HIDDEN)),
    ("b1", "f4", HIDDEN),
    ("w2", "f4", (HIDDEN, 10)),
    ("b2", "f4", 10),
]

network = rk.Actor(
    state=WEIGHTS,
    shared=WEIGHTS,
    resume="""
        for (int i : ctx.range(sizeof state / sizeof(float)))
          ((float*)&shared)[i] = ((const float*)&state)[i];
    """,
    defines={"HIDDEN": HIDDEN},
    handlers={
        "classify": rk.Handler(
            Path(__file__).with_name("digits_in_cuda.cu"),
            request=("f4", 64),
            reply="i4",
            scope="block",
        ),
    },
)


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype("f4")
    model = MLPClassifier((HIDDEN,), learning_rate_init=0.01, random_state=0).fit(images, labels)
    (w1, w2), (b1, b2) = model.coefs_, model.intercepts_

    with rk.Runtime() as runtime:
        weights = {"w1": w1, "b1": b1, "w2": w2, "b2": b2}
        expected = model.predict(images).tolist()
        kernel = runtime.launch(network, state=weights, threads=4 * HIDDEN)
        agreed, times = 0, []
        for image, digit in zip(images, expected, strict=True):
            began = time.perf_counter_ns()
            right = int(kernel.call("classify", image)) == digit
            times.append((time.perf_counter_ns() - began) / 1e3)
            agreed += right

    p50, p99 = np.percentile(times, [50, 99])
    print(f"{agreed:,} of {len(images):,} predictions equal scikit-learn's")
    print(f"round trip on the {runtime.backend} backend: p50 {p50:.1f} µs, p99 {p99:.1f} µs")
    if agreed != len(images):
        raise SystemExit("the kernel and scikit-learn disagree")


if __name__ == "__main__":
    main()
