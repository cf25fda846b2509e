"""Filters and detectors, in the ways that people write them in NumPy."""

import cmath
from collections import deque
from typing import Annotated

import numpy as np
import numpy.typing as npt
from numpy.lib.stride_tricks import sliding_window_view

BLOCK = 32
Block = Annotated[npt.NDArray[np.float32], ("f4", BLOCK)]
Baseband = Annotated[np.ndarray, (np.complex128, 16)]


class Nlms:
    def __init__(self, taps=8, mu=0.5):
        self.w, self.buffer, self.mu = np.zeros(taps), np.zeros(taps), mu

    def process(self, far: Block, near: Block):
        errors = np.empty_like(near)
        for n, (x, d) in enumerate(zip(far, near, strict=True)):
            self.buffer[1:] = self.buffer[:-1]
            self.buffer[0] = x
            e = d - np.dot(self.w, self.buffer)
            self.w += self.mu * e * self.buffer / (1e-6 + self.buffer @ self.buffer)
            errors[n] = e
        return errors


class Rls:
    def __init__(self, n=4):
        self.theta, self.P = np.zeros((n, 1)), 100 * np.eye(n)

    def update(self, x: Annotated[np.ndarray, (float, 4)], y: float, forget: float = 0.98):
        x = x[:, np.newaxis]
        gain = self.P @ x / (forget + x.T @ self.P @ x)
        error = y - (self.theta.T @ x)[0, 0]
        self.theta += gain * error
        self.P = (self.P - gain @ x.T @ self.P) / forget
        return error


class Biquad:
    def __init__(self, b, a):
        self.b, self.a = b, a
        self.z1 = self.z2 = 0.0

    def tick(self, x):
        b0, b1, b2 = self.b
        y = b0 * x + self.z1
        self.z1 = b1 * x - self.a[0] * y + self.z2
        self.z2 = b2 * x - self.a[1] * y
        return y


class Equaliser:
    def __init__(self):
        self.sections = [
            Biquad(np.array([0.2, 0.4, 0.2]), np.array([-0.4, 0.2])),
            Biquad(np.array([0.9, -1.8, 0.9]), np.array([-1.7, 0.8])),
        ]

    def process(self, block: Block):
        out = np.zeros(len(block))
        for i in range(len(block)):
            sample = block[i]
            for section in self.sections:
                sample = section.tick(sample)
            out[i] = sample
        return out


class Compressor:
    """Its envelope starts as a Python float, and meets float32 samples."""

    def __init__(self):
        self.envelope, self.attack, self.release = 0.0, 0.5, 0.95

    def process(self, block: Block, threshold_db: float = -6.0):
        gains = []
        for sample in np.abs(block):
            k = self.attack if sample > self.envelope else self.release
            self.envelope = k * self.envelope + (1 - k) * sample
            over = 20 * np.log10(max(self.envelope, 1e-6)) - threshold_db
            gains.append(10 ** (-0.75 * over / 20) if over > 0 else 1.0)
        return (block * np.array(gains)).astype(np.float32)


class SpectralGate:
    def __init__(self):
        self.frame, self.overlap = np.zeros(2 * BLOCK), np.zeros(2 * BLOCK)
        self.noise, self.frames = np.zeros(BLOCK + 1), 0

    def process(self, hop: Block):
        self.frame = np.concatenate((self.frame[BLOCK:], hop))
        spectrum = np.fft.rfft(self.frame * np.hanning(len(self.frame)))
        size, phase = np.abs(spectrum), np.angle(spectrum)
        self.frames += 1
        if self.frames <= 2:
            self.noise += (size - self.noise) / self.frames
        size[size < 1.2 * self.noise] *= 0.1
        size = np.convolve(size, np.ones(3) / 3, mode="same")
        self.overlap += np.fft.irfft(size * np.exp(1j * phase))
        out = self.overlap[:BLOCK].copy()
        self.overlap = np.roll(self.overlap, -BLOCK)
        self.overlap[-BLOCK:] = 0
        return out


class Pitch:
    RATE = 8000

    def estimate(self, block: Block):
        x = block - block.mean()
        correlation = np.correlate(x, x, mode="full")[len(x) - 1 :]
        lag = np.argmax(correlation[2:-1]) + 2
        a, b, c = correlation[lag - 1 : lag + 2]
        power = np.abs(np.fft.rfft(x)) ** 2
        centroid = np.sum(np.fft.rfftfreq(x.size, 1 / self.RATE) * power) / np.sum(power)
        crossings = np.count_nonzero(np.diff(np.signbit(x)))
        return self.RATE / (lag + 0.5 * (a - c) / (a - 2 * b + c)), centroid, crossings


class Costas:
    def __init__(self):
        self.phase = self.frequency = 0.0

    def track(self, samples: Baseband):
        out = np.zeros(len(samples), dtype=complex)
        for i, sample in enumerate(samples):
            out[i] = sample * cmath.exp(-1j * self.phase)
            error = out[i].real * out[i].imag
            self.frequency += 0.01 * error
            self.phase += self.frequency + 0.5 * error
            while self.phase >= 2 * np.pi:
                self.phase -= 2 * np.pi
            while self.phase < 0:
                self.phase += 2 * np.pi
        return out


class Beamformer:
    def __init__(self):
        self.R = np.eye(4, dtype=complex)

    def listen(self, samples: Baseband, angle: float = 0.3):
        X = samples.reshape(4, -1)
        self.R = 0.9 * self.R + 0.1 * X @ X.conj().T / X.shape[1]
        steering = np.exp(-1j * np.pi * np.arange(4) * np.sin(angle))
        w = np.linalg.solve(self.R, steering)
        w /= np.vdot(steering, w)
        return w.conj() @ X


class Cfar:
    def detect(self, power: Block):
        windows = sliding_window_view(np.pad(power**2, 4, mode="edge"), 9)
        noise = np.delete(windows, [3, 4, 5], axis=1).mean(axis=1)
        hits = power**2 > 3 * noise
        if not hits.any():
            return -1, 0
        return np.flatnonzero(hits)[0], hits.sum()


class Echo:
    def __init__(self):
        self.line, self.head = np.zeros(100, np.float32), 0

    def process(self, block: Block, delay: int = 40):
        places = (self.head + np.arange(BLOCK)) % len(self.line)
        out = block + 0.5 * self.line.take(places - delay, mode="wrap")
        self.line[places] = out
        self.head = (self.head + BLOCK) % len(self.line)
        return np.int16(np.clip(np.round(out * 1000), -32768, 32767))


class Rolling:
    """A ring buffer that is read before it is full."""

    def __init__(self, size=5):
        self.values, self.count = np.zeros(size), 0

    def push(self, x: float):
        self.values[self.count % len(self.values)] = x
        self.count += 1
        seen = self.values[: min(self.count, len(self.values))]
        return seen.mean(), seen.max(), seen.std()


class Hampel:
    def __init__(self):
        self.window = np.full(5, np.nan)

    def clean(self, x: float):
        self.window = np.append(self.window[1:], x)
        if np.isnan(self.window).any():
            return np.nanmean(self.window), 0.0
        median = np.median(self.window)
        spread = 1.4826 * np.median(np.abs(self.window - median))
        low, high = np.percentile(self.window, [25, 75])
        return (median if abs(x - median) > spread else x), high - low


class MovingAverage:
    def __init__(self):
        self.window = deque([0.0] * 4, maxlen=4)

    def push(self, x: float):
        self.window.append(x)
        return sum(self.window) / len(self.window)


class Cusum:
    def __init__(self):
        self.n, self.mean, self.m2 = 0, 0.0, 0.0
        self.high = self.low = 0.0
        self.lowest = float("inf")

    def update(self, x: float) -> bool:
        self.n += 1
        delta = x - self.mean
        self.mean += delta / self.n
        self.m2 += delta * (x - self.mean)
        self.lowest = min(self.lowest, x)
        if self.n < 3:
            return False
        z = (x - self.mean) / (self.m2 / (self.n - 1)) ** 0.5
        self.high, self.low = max(0, self.high + z - 0.2), max(0, self.low - z - 0.2)
        alarm = self.high > 1 or self.low > 1
        if alarm:
            self.high = self.low = 0
        return alarm


class Motion:
    def __init__(self):
        self.background = np.zeros((8, 8), np.float32)

    def see(self, image: Annotated[np.ndarray, (np.uint8, (8, 8, 3))]):
        grey = image[..., :3] @ [0.299, 0.587, 0.114]
        moving = np.abs(grey - self.background) > 100
        self.background[~moving] += 0.5 * (grey - self.background)[~moving]
        gy, gx = np.gradient(grey)
        rows, columns = np.nonzero(moving)
        centre = (rows.mean(), columns.mean()) if moving.any() else (0.0, 0.0)
        brightest = np.unravel_index(np.hypot(gx, gy).argmax(), grey.shape)
        return centre, brightest, np.histogram(grey, bins=4, range=(0, 256))[0]


class Crc:
    def __init__(self):
        self.crc = 0xFFFF

    def feed(self, data: Annotated[np.ndarray, ("u1", 4)]):
        for byte in data:
            self.crc ^= int(byte)
            for _ in range(8):
                self.crc = (self.crc >> 1) ^ 0xA001 if self.crc & 1 else self.crc >> 1
        return self.crc


class Peak:
    """An end of the array cuts its slices short."""

    def find(self, raw: Annotated[np.ndarray, ("i2", 200)]):
        z = raw.astype(np.float64).view(np.complex128)
        z /= 32768
        power, smooth = np.abs(z) ** 2, np.zeros(len(z))
        for n in range(len(z)):
            smooth[n] = power[n : n + 5].mean()
        top, image = smooth.argmax(), power.reshape(10, 10)
        y, x = divmod(top, 10)
        return smooth, np.sum(power[top - 30 : top + 30]), image[y : y + 4, x - 2 : x + 3].sum()


def block(g):
    return g.standard_normal(BLOCK, np.float32)


def baseband(g):
    return g.normal(size=16) + 1j * g.normal(size=16)


PROGRAMS = {
    Nlms: lambda g: [("process", block(g), block(g))],
    Rls: lambda g: [("update", g.normal(size=4), g.normal())],
    Equaliser: lambda g: [("process", block(g))],
    Compressor: lambda g: [("process", block(g))],
    SpectralGate: lambda g: [("process", block(g))],
    Pitch: lambda g: [("estimate", block(g))],
    Costas: lambda g: [("track", baseband(g))],
    Beamformer: lambda g: [("listen", baseband(g))],
    Cfar: lambda g: [("detect", block(g)), ("detect", np.ones(BLOCK, "f4"))],
    Echo: lambda g: [("process", block(g))],
    Rolling: lambda g: [("push", g.normal()), ("push", g.normal())],
    Hampel: lambda g: [("clean", g.normal()) for _ in range(3)],
    MovingAverage: lambda g: [("push", g.normal()), ("push", g.normal())],
    Cusum: lambda g: [("update", g.normal()) for _ in range(4)],
    Motion: lambda g: [("see", g.integers(0, 256, (8, 8, 3), np.uint8))],
    Peak: lambda g: [("find", g.integers(-999, 999, 200, np.int16))],
    Crc: lambda g: [("feed", g.integers(0, 256, 4, np.uint8))],
}
