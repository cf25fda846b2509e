"""Three kernels in a row find the onsets in a sound: a filter, features, and a detector.

    python examples/pipeline.py [FILE.wav]

Blocks go from kernel to kernel without the host. Halfway through, the filter's code is swapped from
a low-pass to a high-pass. The result is checked against SciPy.
"""

import argparse
import struct
from typing import Any

import numpy as np
from scipy import signal
from scipy.io import wavfile

import ringkernel as rk

BLOCK = 256
SAMPLES = rk.Vector("f4", BLOCK)
FEATURES = [("rms", "f8"), ("peak", "f8")]
MEMORY, JUMP = 0.9, 3


def biquad(b: Any, a: Any) -> rk.Actor:
    coefficients = dict(zip(["B0", "B1", "B2", "A1", "A2"], [*b, *a[1:]], strict=True))
    body = """
        rk::sends::filtered block;
        for (const double x : request) {
          const double y = B0 * x + state.delays[0];
          state.delays[0] = B1 * x - A1 * y + state.delays[1];
          state.delays[1] = B2 * x - A2 * y;
          block.push_back(y);
        }
        send.filtered(block);
    """
    return rk.Actor(
        {"feed": rk.Handler(body, request=SAMPLES)},
        state=[("delays", "f8", 2)],
        sends={"filtered": SAMPLES},
        defines={name: f"({float(value)!r})" for name, value in coefficients.items()},
    )


features = rk.Actor(
    sends={"features": FEATURES},
    handlers={
        "measure": rk.Handler(
            request=SAMPLES,
            scope="block",
            body="""
                const double x = ctx.rank() < request.size() ? request[ctx.rank()] : 0;
                const double energy = ctx.reduce(rk::sum, x * x);
                const double peak = ctx.reduce(rk::max, fabs(x));
                if (ctx.leader()) send.features({sqrt(energy / request.size()), peak});
            """,
        )
    },
)

detector = rk.Actor(
    state=[("usual", "f8")],
    emits={"verdict": [*FEATURES, ("is_onset", "?")]},
    defines={"MEMORY": MEMORY, "JUMP": JUMP},
    handlers={
        "judge": rk.Handler(
            request=FEATURES,
            body="""
                emit.verdict({request.rms, request.peak, request.rms > JUMP * state.usual + 1e-4});
                state.usual = MEMORY * state.usual + (1 - MEMORY) * request.rms;
            """,
        )
    },
)


def on_the_device(halves: list[list[Any]], filters: list[Any]) -> Any:
    with rk.Runtime() as runtime:
        first = runtime.launch(biquad(*filters[0]))
        second, third = runtime.launch(features, threads=BLOCK), runtime.launch(detector)
        runtime.connect(first, "filtered", second, "measure")
        runtime.connect(second, "features", third, "judge")

        verdicts, sent = [], 0
        for half, blocks in enumerate(halves):
            if half:
                first.reload(biquad(*filters[half]))
            for block in blocks:
                first.send("feed", block)
                if (sent := sent + 1) > 1000:  # Unread verdicts would be dropped in the end.
                    verdicts.append(third.receive()[1])
        verdicts += [third.receive()[1] for _ in range(sent - len(verdicts))]
    return np.array(verdicts)


def with_scipy(halves: list[list[Any]], filters: list[Any]) -> tuple[Any, Any, Any]:
    delays, rms, peaks = np.zeros(2), [], []
    for blocks, (b, a) in zip(halves, filters, strict=True):
        for block in blocks:
            filtered, delays = signal.lfilter(b, a, block, zi=delays)
            rms.append(np.sqrt(np.mean(filtered**2)))
            peaks.append(abs(filtered).max())
    usual = signal.lfilter([0, 1 - MEMORY], [1, -MEMORY], rms)
    return rms, peaks, rms > JUMP * usual + 1e-4


def read_sound(path: str | None) -> tuple[int, Any]:
    """One channel, from -1 to 1. With no file, a second of quiet noise with four loud bursts."""
    if path is None:
        loudness = np.where(np.arange(16_000) % 4000 > 3500, 0.5, 0.01)
        return 16_000, (loudness * np.random.default_rng(0).normal(size=16_000)).astype("f4")
    rate, data = wavfile.read(path)
    if data.dtype.kind in "iu":
        half = 2.0 ** (8 * data.itemsize - 1)
        data = data / half - (data.dtype.kind == "u")
    return rate, (data if data.ndim == 1 else data.mean(axis=1)).astype("f4")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    try:
        rate, sound = read_sound(parser.parse_args().file)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    except (struct.error, UnboundLocalError, ZeroDivisionError):  # SciPy has no words for these.
        parser.error("the file's header is cut short, or its recorder never filled in the sizes")
    if not len(sound):
        parser.error("the file has no samples")

    blocks = np.split(sound, range(BLOCK, len(sound), BLOCK))
    halves = [blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]]
    filters = [signal.butter(2, 0.2, kind) for kind in ("lowpass", "highpass")]
    verdicts, (rms, peaks, onsets) = on_the_device(halves, filters), with_scipy(halves, filters)
    np.testing.assert_allclose([verdicts["rms"], verdicts["peak"]], [rms, peaks], 1e-5, 1e-12)
    np.testing.assert_array_equal(verdicts["is_onset"], onsets)
    seconds = np.round(np.flatnonzero(onsets) * BLOCK / rate, 2)
    print(f"{len(blocks):,} blocks, equal to SciPy; onsets at {seconds} s")


if __name__ == "__main__":
    main()
