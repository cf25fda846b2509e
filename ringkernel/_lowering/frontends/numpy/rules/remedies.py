"""What to write in place of functions that have no rule."""

from ..traced.table import REMEDIES

_BY_NAMES = {
    "np.linalg.eig np.linalg.eigvals np.roots": (
        "use np.linalg.eigh or eigvalsh for a symmetric matrix; for the largest eigenvalue of "
        "another, repeat `v = A @ v; v /= np.linalg.norm(v)`"
    ),
    "ndarray.strides np.lib.stride_tricks.as_strided": (
        "for frames, use `np.lib.stride_tricks.sliding_window_view(x, size)[::hop]`"
    ),
    "ndarray.byteswap": "use shifts, as in `x << 8 | x >> 8` for uint16",
    "ndarray.resize": "use `reshape` or np.resize",
    "ndarray.tobytes": "return the array itself",
    "np.compress ndarray.compress np.place": "index with the mask",
    "np.cumulative_sum np.cumulative_prod": "use np.cumsum or np.cumprod",
    "np.frombuffer": "use `view`, or annotate the parameter with the type that the bytes stand for",
    "np.linalg.trace": "use np.trace",
    "np.matrix np.asmatrix": "use plain arrays, with `@` and np.linalg.inv",
    "np.poly1d": "use `np.polyval(coefficients, x)`",
    "np.polymul scipy.signal.convolve scipy.signal.fftconvolve": "use np.convolve",
    "np.real_if_close": "take `.real`",
    "np.trim_zeros": "use `np.flatnonzero` for the ends, and slice",
    "np.unique_counts np.unique_inverse np.unique_values": "use np.unique",
    "np.vectorize": "call the function on the whole array, with np.where for its `if`, or loop",
    "math.comb math.factorial": "look it up in a table that `__init__` makes",
    "math.fsum": "use `sum` or np.sum",
    "math.gamma": "use `math.exp(math.lgamma(x))`",
    "statistics.mean statistics.fmean statistics.median": "use np.mean or np.median",
    "statistics.pstdev statistics.pvariance": "use np.std or np.var",
    "statistics.stdev statistics.variance": "use np.std or np.var, with `ddof=1`",
    "expit": "write `1 / (1 + np.exp(-x))`",
    "scipy.special.logsumexp": "use `np.logaddexp.reduce(x, axis)`",
    "scipy.special.softmax": "divide `np.exp(x - x.max())` by its sum",
    "scipy.linalg.cho_factor scipy.linalg.cho_solve scipy.linalg.solve_triangular": (
        "use np.linalg.solve"
    ),
    "scipy.linalg.cholesky": "use np.linalg.cholesky, which gives the lower factor",
    "scipy.linalg.solve scipy.linalg.inv scipy.linalg.det scipy.linalg.eigh scipy.linalg.qr": (
        "use np.linalg's"
    ),
    "scipy.fft.fft scipy.fft.ifft scipy.fft.rfft scipy.fft.irfft": "use np.fft's",
    "scipy.signal.lfilter scipy.signal.sosfilt": (
        "use np.convolve for a filter without feedback, or else loop over the samples"
    ),
}
REMEDIES.update({name: text for names, text in _BY_NAMES.items() for name in names.split()})
