"""examples/vad.py, on recordings that are made here."""

import importlib.util
import re
import runpy
import struct
import sys

import numpy as np
import pytest
from helpers import ROOT, run_python
from scipy import signal
from scipy.io import wavfile

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

EXAMPLE = str(ROOT / "examples" / "vad.py")
PCM, FLOAT, MU_LAW = 1, 3, 7
# The rest of the GUID that follows the format's number in an extensible header.
GUID = bytes.fromhex("00001000800000aa00389b71")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(EXAMPLE)


def wav(data, rate, channels, bits, kind=PCM, *, extensible=False, size=None):
    frame = channels * bits // 8
    form = struct.pack(
        "<HHIIHH", 0xFFFE if extensible else kind, channels, rate, rate * frame, frame, bits
    )
    form += (struct.pack("<HHII", 22, bits, 3, kind) + GUID) * extensible
    body = b"WAVEfmt " + struct.pack("<I", len(form)) + form
    body += b"data" + struct.pack("<I", len(data) if size is None else size) + data
    return b"RIFF" + struct.pack("<I", len(body) if size is None else size) + body


def vowels(rate):
    """A second of a buzz with a falling pitch, through resonances that glide as a mouth's do."""
    time = np.arange(rate) / rate
    sound = np.diff(np.floor(np.cumsum(150 - 50 * time) / rate), prepend=0)
    sound = signal.lfilter([1], [1, -np.exp(-2 * np.pi * 200 / rate)], sound - sound.mean())
    for glide in ([700, 300, 600, 350, 700], [1200, 2200, 900, 2000, 1100], [2600] * 5):
        parts, state, radius = np.split(sound, 100), np.zeros(2), np.exp(-np.pi * 90 / rate)
        for part, pitch in zip(
            parts, np.interp(np.linspace(0, 4, 100), range(5), glide), strict=True
        ):
            poles = [1, -2 * radius * np.cos(2 * np.pi * pitch / rate), radius**2]
            part[:], state = signal.lfilter([sum(poles)], poles, part, zi=state)
    return 0.5 * sound / np.abs(sound).max() * np.sin(np.pi * time) ** 0.3


def test_the_vad_example_finds_speech_as_onnx_runtime_does(backend, tmp_path):
    if not importlib.util.find_spec("silero_vad"):
        pytest.skip("needs the silero-vad package")
    sound = np.pad(vowels(44_100), 22_050)
    wavfile.write(
        path := tmp_path / "sound.wav", 44_100, (2**15 * np.c_[sound, sound]).astype("i2")
    )
    out = run_python(
        f"""if True:
        import runpy
        sys.argv = ["vad", {str(path)!r}]
        runpy.run_path({EXAMPLE!r}, run_name="__main__")
        assert "torch" not in sys.modules
        """,
        backend,
    )
    ((begin, end),) = re.findall(r"speech from (\S+) to (\S+) s", out)
    assert (float(begin), float(end)) == pytest.approx((0.5, 1.5), abs=0.25)
    assert float(re.search(r"63 probabilities, within (\S+) of", out)[1]) < 1e-4
    assert len(re.findall(r"p50 [\d.]+ µs", out)) == 2


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(
    ("rate", "channels", "bits", "kind"),
    [
        *((8000, 1, 8, PCM), (16_000, 1, 16, PCM), (48_000, 2, 24, PCM), (44_100, 6, 32, PCM)),
        *((44_100, 2, 32, FLOAT), (96_000, 1, 64, FLOAT)),
    ],
)
def test_any_usual_wav_file_gives_the_same_sound(
    example, tmp_path, rate, channels, bits, kind, extensible
):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)

    samples = np.repeat(tone(rate), channels)
    if kind == FLOAT:
        data = samples.astype(f"f{bits // 8}")
    else:
        whole = np.round(samples * 2 ** (bits - 1)).astype("i8") + 128 * (bits == 8)
        data = whole.view("u1").reshape(-1, 8)[:, : bits // 8]
    path = tmp_path / "sound.wav"
    path.write_bytes(wav(data.tobytes(), rate, channels, bits, kind, extensible=extensible))
    sound = example["read_sound"](path)
    np.testing.assert_allclose(sound[50:-50], tone(16_000)[50:-50], atol=0.01)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (None, "No such file"),
        (b"", "cannot be read as a WAV file"),
        (b"ID3" + bytes(99), "cannot be read as a WAV file"),
        (wav(bytes(99), 8000, 1, 8, MU_LAW), "MULAW"),
        (wav(bytes(100), 8000, 1, 16)[:30], "cut short"),
        (wav(bytes(100), 8000, 1, 16, size=0), "never filled in"),
        (wav(b"", 8000, 2, 16), "no samples"),
        (wav(bytes(100), 0, 1, 16), "no sample rate"),
        (wav(np.float32(np.nan).tobytes(), 8000, 1, 32, FLOAT), "not numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(
    example, tmp_path, monkeypatch, capsys, contents, words
):
    path = tmp_path / "sound.wav"
    if contents is not None:
        path.write_bytes(contents)
    monkeypatch.setattr(sys, "argv", ["vad", str(path)])
    with pytest.raises(SystemExit):
        example["main"]()
    assert words in capsys.readouterr().err


def test_segments_bridge_short_pauses_and_drop_short_sounds(example):
    chunks = [(0.4, 5), (0.9, 5), (0.4, 5), (0, 2), (0.9, 3), (0, 9), (0.9, 2), (0, 9), (0.6, 10)]
    probabilities = np.repeat(*zip(*chunks, strict=True))
    segments = np.array(example["segments_of"](probabilities))
    np.testing.assert_allclose(segments, 0.032 * np.array([[5, 20], [40, 50]]))
