"""Finds the speech in a recording, with the trained Silero VAD model living on the GPU.

    python examples/vad.py FILE.wav [--model FILE.onnx]

Each message is 32 ms of sound, and the model's recurrent state never leaves the device. It needs
SciPy, the `onnx` extra, ONNX Runtime, and the model, which is the Silero team's (MIT licence):
`pip install --no-deps silero-vad` brings that without PyTorch.
"""

import argparse
import importlib.util
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from scipy import signal
from scipy.io import wavfile

import ringkernel as rk

RATE = 16_000
CHUNK, CONTEXT = 512, 64  # The model also sees the end of the last chunk.
FIRST_STATE, SAMPLE_RATE = np.zeros((2, 1, 128), "f4"), np.array(RATE, "i8")
BEGINS, ENDS = 0.5, 0.35  # Probabilities. With one for both, a segment would flicker.
SHORTEST_PAUSE, SHORTEST_SPEECH = 0.1, 0.25  # Seconds.
TOLERANCE = 1e-3


def packaged_model() -> Path:
    # Importing the package would import PyTorch.
    spec = importlib.util.find_spec("silero_vad")
    if not spec or not spec.origin:
        raise ValueError("no model: run `pip install --no-deps silero-vad`, or give --model")
    return Path(spec.origin).parent / "data" / "silero_vad.onnx"


def read_sound(path: Path) -> Any:
    """One channel at the model's rate, from -1 to 1."""
    try:
        rate, data = wavfile.read(path)
    except (struct.error, UnboundLocalError, ZeroDivisionError):  # SciPy has no words for these.
        raise ValueError(
            f"{path}: its header is cut short, or its recorder never filled in the sizes"
        ) from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as a WAV file: {error}") from None
    if not len(data) or not rate:
        raise ValueError(f"{path} has no {'samples' if rate else 'sample rate'}")
    sound = data.astype("f4")
    if data.dtype.kind in "iu":
        sound = sound / 2.0 ** (8 * data.itemsize - 1) - (data.dtype.kind == "u")
    if not np.isfinite(sound).all():
        raise ValueError(f"{path} has samples that are infinite or not numbers")
    return signal.resample_poly(sound.reshape(len(sound), -1).mean(axis=1), RATE, rate)


def windows_of(sound: Any) -> Any:
    padded = np.pad(sound.astype("f4"), (CONTEXT, -len(sound) % CHUNK))
    return np.lib.stride_tricks.sliding_window_view(padded, CONTEXT + CHUNK)[::CHUNK, None]


def stream(forward: Callable[[Any, Any], Any], windows: Any) -> tuple[Any, str]:
    """Each chunk's probability of speech, and words for how long the calls took."""
    probabilities, times = [], []
    for window in windows:
        began = time.perf_counter_ns()
        answer = forward(window, SAMPLE_RATE)
        times.append((time.perf_counter_ns() - began) / 1e3)
        probabilities.append(answer.item())
    p50, p99 = np.percentile(times, [50, 99])
    return np.array(probabilities), f"p50 {p50:.1f} µs, p99 {p99:.1f} µs"


def by_onnx_runtime(model: Path) -> Callable[[Any, Any], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(model), options, ["CPUExecutionProvider"])
    state = FIRST_STATE

    def forward(window: Any, rate: Any) -> Any:
        nonlocal state
        probability, state = session.run(None, {"input": window, "state": state, "sr": rate})
        return probability

    return forward


def segments_of(probabilities: Any) -> list[list[float]]:
    """When each stretch of speech begins and ends, in seconds."""
    segments: list[list[float]] = []
    is_speech = False
    for index, probability in enumerate(probabilities):
        is_speech = probability >= (ENDS if is_speech else BEGINS)
        begin, end = index * CHUNK / RATE, (index + 1) * CHUNK / RATE
        if is_speech and segments and begin - segments[-1][1] < SHORTEST_PAUSE:
            segments[-1][1] = end
        elif is_speech:
            segments.append([begin, end])
    return [[begin, end] for begin, end in segments if end - begin >= SHORTEST_SPEECH]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path, help="a WAV file, of any rate and number of channels")
    parser.add_argument("--model", type=Path, help="by default, that of the silero-vad package")
    arguments = parser.parse_args()
    try:
        windows, model = windows_of(read_sound(arguments.file)), arguments.model or packaged_model()
        actor = rk.compile(
            model, input=windows[0], state=FIRST_STATE, sr=SAMPLE_RATE, carry={"state": "stateN"}
        )
    except (OSError, ValueError, rk.CompileError) as error:
        parser.error(str(error))

    with rk.Runtime() as runtime:
        probabilities, our_times = stream(runtime.launch(actor).methods.forward, windows)
    expected, their_times = stream(by_onnx_runtime(model), windows)

    segments = segments_of(probabilities)
    for begin, end in segments:
        print(f"speech from {begin:.2f} to {end:.2f} s")
    if not segments:
        print("no speech")
    gap = np.abs(probabilities - expected).max()
    print(f"{len(windows):,} probabilities, within {gap:.1e} of ONNX Runtime's")
    print(f"ringkernel on the {runtime.backend} backend: {our_times}")
    print(f"ONNX Runtime on one CPU thread: {their_times}")
    if not gap <= TOLERANCE:
        raise SystemExit("the kernel and ONNX Runtime disagree")


if __name__ == "__main__":
    main()
