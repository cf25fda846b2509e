"""An ordinary launch of hand-written PTX, beside a resident kernel. It needs a GPU."""

from pathlib import Path

import numpy as np

import ringkernel as rk

N = 1_000_003

with rk.Runtime("cuda") as runtime:
    resident = runtime.launch("echo", idle=None)
    add = runtime.load(Path(__file__).with_name("vector_add.ptx")).function("vector_add")

    a, b = np.random.default_rng(0).random((2, N), "f4")
    total = runtime.zeros(N)
    add(rk.LaunchConfig.linear(N, 256), runtime.array(a), runtime.array(b), total, np.uint32(N))

    assert np.array_equal(total.read(), a + b)
    print(resident.call("echo", b"the sums equal NumPy's").tobytes().decode())
