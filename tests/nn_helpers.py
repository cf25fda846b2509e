"""Networks that several test files use, and their references in NumPy."""

import itertools

import numpy as np
from ops_helpers import normal

import ringkernel as rk

nn = rk.nn


def assert_close(found, expected):
    assert (found.dtype, found.shape) == ("f4", np.shape(expected))
    np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-5 * (1 + np.abs(expected).max()))


def mlp_weights(seed, *widths):
    weights = {}
    for n, (columns, rows) in enumerate(itertools.pairwise(widths)):
        weights[f"{n}.weight"] = normal(seed + n, (rows, columns)) / np.float32(columns**0.5)
        weights[f"{n}.bias"] = normal(seed + n, rows)
    return weights


def mlp(weights, rows=()):
    x = nn.Input((*rows, weights["0.weight"].shape[1]))
    for n in range(len(weights) // 2):
        x = nn.linear(nn.relu(x) if n else x, weights[f"{n}.weight"], weights[f"{n}.bias"])
    return nn.Network(x)


def run_mlp(weights, x):
    for n in range(len(weights) // 2):
        x = (np.maximum(x, 0) if n else x.astype("f8")) @ weights[f"{n}.weight"].T + weights[
            f"{n}.bias"
        ]
    return x


def lstm_weights(seed, columns, units):
    shapes = [(4 * units, columns), (4 * units, units), 4 * units, 4 * units]
    return [normal(seed + n, shape) / np.float32(units**0.5) for n, shape in enumerate(shapes)]


SMALL = mlp_weights(0, 70, 130, 90, 5)
CELL = lstm_weights(0, 9, 50)
recurrent = nn.Network(nn.lstm(nn.Input(9), *CELL, name="cell"))
