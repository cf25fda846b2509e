"""A traced Generator has the types and the distributions of NumPy's."""

import numpy as np
import pytest

import ringkernel as rk
from ringkernel._core.code import RefusalError
from ringkernel._lowering import graph as g
from ringkernel._lowering.frontends.numpy.rules.random import TracedGenerator
from ringkernel._lowering.frontends.numpy.traced import Traced

N = 10_000
COVARIANCE = [[4, -1, 4], [-1, 1, -1], [4, -1, 4]]  # Of rank two.
CHANCES = [0.1, 0, 0.6, 0.3]


def draws(function, calls=1, seed=0, **given):
    """The result as it is traced, and its value in each call."""
    state, first = g.placeholder((2,), "u8"), TracedGenerator.first_state
    arrays = {name: g.placeholder(np.shape(x), np.asarray(x).dtype) for name, x in given.items()}
    values = {arrays[name]: np.asarray(x) for name, x in given.items()}
    values[state], found = first(np.random.default_rng(seed)), []
    with g.collecting_checks() as checks:
        generator = TracedGenerator(kept := Traced.of(state))
        result = function(generator, **{name: Traced.of(x) for name, x in arrays.items()})
    for _ in range(calls):
        value, values[state], _ = g.evaluate([result.node, kept.node, checks.passed], values)
        found.append(value)
    return result, np.array(found)


def assert_alike(ours, theirs):
    """By Kolmogorov and Smirnov, at a level of one in ten thousand."""
    ours, theirs = np.sort(ours, None), np.sort(theirs, None)
    both = np.concatenate([ours, theirs])
    gaps = np.searchsorted(ours, both, "right") - np.searchsorted(theirs, both, "right")
    assert abs(gaps).max() < 2.23 * np.sqrt(2 * ours.size)


@pytest.mark.parametrize(
    ("key", "counter", "bits"),
    [
        (0, 0, 0x99BA4EFE_6B200159),
        (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
        (0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C),
    ],
)
def test_threefry_gives_its_published_answers(key, counter, bits):
    assert g.known(g.apply("threefry", g.constant(key, "u8"), g.constant(counter, "u8"))) == bits


DISTRIBUTIONS = {
    "random": lambda r, n: r.random(n),
    "random f4": lambda r, n: r.random(n, "f4"),
    "standard_normal": lambda r, n: r.standard_normal(n),
    "standard_normal f4": lambda r, n: r.standard_normal(n, dtype=np.float32),
    "standard_exponential": lambda r, n: r.standard_exponential(n, "f4"),
    "uniform": lambda r, n: r.uniform(-2, 5, n),
    "normal": lambda r, n: r.normal(3, 0.5, n),
    "lognormal": lambda r, n: r.lognormal(1, 0.3, n),
    "exponential": lambda r, n: r.exponential(4, n),
    "laplace": lambda r, n: r.laplace(1, 2, n),
    "gumbel": lambda r, n: r.gumbel(1, 2, n),
    "gamma": lambda r, n: r.gamma(0.2, 3, n),
    "chisquare": lambda r, n: r.chisquare(3, n),
    "standard_t": lambda r, n: r.standard_t(2, n),
    "standard_cauchy": lambda r, n: r.standard_cauchy(n),
    "rayleigh": lambda r, n: r.rayleigh(2, n),
    "poisson": lambda r, n: r.poisson(0.4, n),
    "poisson large": lambda r, n: r.poisson(370.5, n),
    "binomial": lambda r, n: r.binomial(30, 0.9, n),
    "binomial certain": lambda r, n: r.binomial(5, 1, n),
    "beta": lambda r, n: r.beta(2, 7.5, n),
    "dirichlet": lambda r, n: r.dirichlet([0.5, 1, 4], n),
    "multivariate_normal": lambda r, n: r.multivariate_normal([1, 2, 3], COVARIANCE, n),
    "integers": lambda r, n: r.integers(7, size=n),
    "integers i1": lambda r, n: r.integers(-128, 127, n, "i1", endpoint=True),
    "integers bool": lambda r, n: r.integers(0, 2, n, bool),
    "integers wide": lambda r, n: r.integers(-(2**63), 2**62, n),
    "integers u8": lambda r, n: r.integers(2**64, size=n, dtype="u8"),
    "choice": lambda r, n: r.choice(5, n),
    "choice p": lambda r, n: r.choice([2.5, 3, 4, 9], n, p=CHANCES),
    "choice rows": lambda r, n: r.choice(np.arange(6).reshape(3, 2), n),
}


@pytest.mark.parametrize("draw", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_draws_are_distributed_and_typed_as_numpy_s(draw):
    generator = np.random.default_rng(1)
    for size in (None, (2, 0), N):
        (result, [ours]), theirs = draws(lambda r, n=size: draw(r, n)), draw(generator, size)
        assert (result.python_type, result.shape) == (type(theirs), np.shape(theirs))
        assert result.dtype == np.asarray(theirs).dtype
    for column in zip(ours.reshape(N, -1).T, theirs.reshape(N, -1).T, strict=True):
        assert_alike(*column)


def test_draws_are_independent_and_repeatable():
    def twice(r):
        return Traced.of(g.concatenate([r.standard_normal(N, "f4").node for _ in range(2)], 0))

    rows = np.concatenate([draws(twice, 2, seed)[1].reshape(4, N) for seed in (0, 1)])
    for each in (rows, rows**2, np.stack([rows[0, 1:], rows[0, :-1]])):
        assert abs(np.corrcoef(each) - np.eye(len(each))).max() < 0.045
    np.testing.assert_array_equal(draws(twice, 2)[1].reshape(4, N), rows[:4])


def test_seeding_leaves_the_generator_as_it_was():
    TracedGenerator.first_state(generator := np.random.default_rng(5))
    assert generator.random() == np.random.default_rng(5).random()


def test_parameters_may_be_arrays_that_only_the_run_tells():
    ours = draws(lambda r, low, high: r.integers(low, high, (N, 2)), low=[-3, 10], high=12)[1][0]
    assert [ours.min(0).tolist(), ours.max(0).tolist()] == [[-3, 10], [11, 11]]
    ours = draws(lambda r, cov: r.multivariate_normal([0, 0, 0], cov, N), cov=COVARIANCE)[1][0]
    np.testing.assert_allclose(np.cov(ours.T), COVARIANCE, atol=0.2)


def test_a_choice_is_among_the_elements_picked():
    x = [0.3, -1, 0.7, -2]
    assert {*draws(lambda r, x: r.choice(x[x < 0], 50), x=x)[1][0]} == {-1, -2}
    ours = draws(lambda r, x: r.choice(np.flatnonzero(x > 0), N, p=x[x > 0]), x=x)[1][0]
    np.testing.assert_allclose(np.bincount(ours) / N, [0.3, 0, 0.7], atol=0.02)


def shuffled(r, x):
    r.shuffle(x)
    return x


@pytest.mark.parametrize(
    "draw",
    [
        shuffled,
        lambda r, x: r.permutation(4),
        lambda r, x: r.choice(x, 3, replace=False),
        lambda r, x: r.choice(4, 2, replace=False, p=CHANCES),
    ],
)
def test_orders_are_as_likely_as_numpy_s(draw):
    generator, ours = np.random.default_rng(1), draws(draw, 500, x=np.arange(4))[1]
    theirs = np.array([draw(generator, np.arange(4)) for _ in ours])
    assert {*map(tuple, ours)} == {*map(tuple, theirs)}
    assert_alike(*(each @ 4 ** np.arange(ours.shape[1]) for each in (ours, theirs)))


@pytest.mark.parametrize(
    ("draw", "x", "problem"),
    [
        (lambda r, x: r.normal(0, x), -1, "`scale` is negative"),
        (lambda r, x: r.uniform(x, 0), 1, "negative"),
        (lambda r, x: r.poisson(x), np.nan, "`lam` is not between"),
        (lambda r, x: r.choice(x[x > 0]), [0, 0], "low >= high"),
        (lambda r, x: r.integers(x), 0, "low >= high"),
        (lambda r, x: r.integers(x, dtype="u1"), 257, "does not fit"),
        (lambda r, x: r.choice(2, p=x), [0.5, 0.6], "sum to 1"),
        (lambda r, x: r.choice(2, 2, False, x), [1.0, 0], "too few"),
    ],
)
def test_a_bad_parameter_fails_the_message(draw, x, problem):
    with pytest.raises(rk.HandlerError, match=problem):
        draws(draw, x=x)


def test_other_distributions_are_refused_by_name():
    with pytest.raises(RefusalError, match=r"Generator\.zipf cannot be compiled: .* uniform"):
        draws(lambda r: r.zipf(2))
