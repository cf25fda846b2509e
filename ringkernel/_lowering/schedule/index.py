"""Index: a sum of multiples of loop variables. Views become arithmetic on these."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple


class Atom(NamedTuple):
    """A whole number from 0 up to `extent`."""

    kind: str  # "variable", "quotient", "remainder", or "value" for one that is read from data.
    name: str  # Atoms are ordered by it.
    extent: int
    source: Any = None  # What is divided, or the Term that is the value.
    divisor: int = 1


class Index(NamedTuple):
    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    def plus(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        return total([(self, 1), (other, 1)])

    def bounds(self) -> tuple[int, int]:
        spans = [factor * (atom.extent - 1) for atom, factor in self.terms]
        low = sum(span for span in spans if span < 0)
        return self.offset + low, self.offset + sum(spans) - low

    def divided(self, divisor: int) -> tuple["Index", "Index"]:
        """The quotient and the remainder, with as little left to do at run time as can be shown."""
        whole, rest = self._split(divisor)
        if (high := rest.bounds()[1]) < divisor:
            return whole, rest
        factors = {math.gcd(factor, divisor) for _, factor in rest.terms} - {1}
        for factor in sorted(factors, reverse=True):
            coarse, fine = rest._split(factor)
            if fine.bounds()[1] < factor:
                quotient, remainder = coarse.divided(divisor // factor)
                return whole.plus(quotient), total([(remainder, factor), (fine, 1)])
        name = "".join(f"{atom.name}*{factor}+" for atom, factor in rest.terms) + str(rest.offset)
        return (
            whole.plus(
                of(Atom("quotient", f"({name})/{divisor}", high // divisor + 1, rest, divisor))
            ),
            of(Atom("remainder", f"({name})%{divisor}", divisor, rest, divisor)),
        )

    def _split(self, divisor: int) -> tuple["Index", "Index"]:
        """As `divisor * whole + rest`, where the least that `rest` can be is below the divisor."""
        whole = tuple(
            (atom, factor // divisor) for atom, factor in self.terms if factor % divisor == 0
        )
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset)
        carry = rest.bounds()[0] // divisor
        return Index(whole, carry), rest.plus(-carry * divisor)

    def coordinates(self, shape: Sequence[int]) -> list["Index"]:
        """Of this place in an array in C order."""
        rest, found = self, []
        for length in reversed(shape[1:]):
            rest, coordinate = rest.divided(length)
            found.append(coordinate)
        return [rest, *reversed(found)] if shape else []

    def leaves(self) -> list[Atom]:
        """Its variables and values."""
        return [
            leaf
            for atom, _ in self.terms
            for leaf in ([atom] if atom.kind in ("variable", "value") else atom.source.leaves())
        ]

    def depth(self) -> int:
        """Of its divisions. The work of using it doubles with each."""
        divided = (atom.source for atom, _ in self.terms if atom.divisor > 1)
        return max((1 + source.depth() for source in divided), default=0)

    def replaced(self, replace: Callable[[Atom], "Index"]) -> "Index":
        """With something else for each variable and value."""

        def anew(atom: Atom) -> Index:
            if atom.kind in ("variable", "value"):
                return replace(atom)
            both: tuple[Index, Index] = atom.source.replaced(replace).divided(atom.divisor)
            return both[atom.kind == "remainder"]

        return total([(anew(atom), factor) for atom, factor in self.terms], self.offset)


def variable(name: str, extent: int) -> Atom:
    return Atom("variable", name, extent)


def of(atom: Atom) -> Index:
    return Index(((atom, 1),) if atom.extent > 1 else ())


def total(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """The sum of each part times its factor."""
    factors: dict[Atom, int] = {}
    for part, times in parts:
        offset += part.offset * times
        for atom, factor in part.terms:
            factors[atom] = factors.get(atom, 0) + factor * times
    terms = sorted((term for term in factors.items() if term[1]), key=lambda term: term[0][:3])
    for low, factor in terms:
        for high, other in terms if low.kind == "remainder" else ():
            if high.kind == "quotient" and high[3:] == low[3:] and other == factor * low.divisor:
                rest = Index(tuple(term for term in terms if term[0] not in (low, high)), offset)
                return total([(rest, 1), (low.source, factor)])
    return Index(tuple(terms), offset)


def flat(atoms: Sequence[Atom]) -> Index:
    """The place of these coordinates in an array of their extents."""
    extents = [atom.extent for atom in atoms]
    return total((of(atom), math.prod(extents[n + 1 :])) for n, atom in enumerate(atoms))


def merged(shape: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """The length and the strides of each axis, with those joined that all walk as one."""
    axes: list[tuple[int, ...]] = []
    for length, *steps in zip(shape, *strides, strict=True):
        if axes and list(axes[-1][1:]) == [step * length for step in steps]:
            axes[-1] = (axes[-1][0] * length, *steps)
        elif length > 1:
            axes.append((length, *steps))
    return axes


def strided(index: Index, shape: Sequence[int], strides: Sequence[int], offset: int) -> Index:
    """Where an element of a view is in the array under it."""
    axes = merged(shape, strides)
    coordinates = index.coordinates([length for length, _ in axes])
    return total(zip(coordinates, (step for _, step in axes), strict=True), offset)
