"""Arrays that Python would have under two names, where a translation has two copies.

That is so after `state.b = state.a`. It shows only if one of them is then written in place.
"""

from dataclasses import dataclass, field

from .lines import Finding, Where

Fields = tuple[str, ...]

_LASTING = ("state", "shared", "local", "reply")
_PROBLEM = (
    "in Python this would give one array two names, and a write to it would show under both; here "
    "it is copied, so say that with `[:] =`"
)


@dataclass
class _Pair:
    source: Fields
    copy: Fields
    where: Where
    block: object  # The lines that the assignment is among.
    is_source_stale: bool = False


@dataclass
class Doubles:
    written: list[Fields] = field(default_factory=list)  # In place, in the order of the text.
    _pairs: list[_Pair] = field(default_factory=list)

    def replace(
        self, path: Fields, source: Fields | None, where: Where, block: object, *, is_sure: bool
    ) -> None:
        """A field is given another array. Unless `is_sure`, only on the way through `block`."""
        parted = [
            p for p in self._pairs if path in (p.source, p.copy) and (is_sure or p.block is block)
        ]
        self._pairs = [pair for pair in self._pairs if pair not in parted]
        self.written = [() if each == path else each for each in self.written]
        if source:
            others = [pair.copy for pair in self._pairs if pair.source == source]
            self._pairs += [
                _Pair(each, path, where, block) for each in (source, *others) if each != path
            ]

    def write(self, path: Fields) -> list[Finding]:
        self.written.append(path)
        return self._shown_by(path)

    def written_again(self, since: int, made_inside: set[str]) -> list[Finding]:
        """By a loop's next turn. `since` is the length that `written` had before the loop."""
        paths = {path for path in self.written[since:] if path and path[0] not in made_inside}
        return [finding for path in paths for finding in self._shown_by(path)]

    def written_by_the_next_message(self) -> list[Finding]:
        lasting = {path for path in self.written if path[:1] and path[0] in _LASTING[:3]}
        self._pairs = [pair for pair in self._pairs if pair.source[0] in _LASTING[:3]]
        return [finding for path in lasting for finding in self._shown_by(path)]

    def read(self, path: Fields) -> list[Finding]:
        stale = (pair for pair in self._pairs if pair.is_source_stale and is_in(path, pair.source))
        return [Finding(pair.where, _PROBLEM) for pair in stale]

    def _shown_by(self, path: Fields) -> list[Finding]:
        findings = []
        for pair in self._pairs:
            is_copy = is_in(path, pair.copy)
            pair.is_source_stale |= is_copy  # A local array may never be read again.
            if is_in(path, pair.source) or (is_copy and pair.source[0] in _LASTING):
                findings.append(Finding(pair.where, _PROBLEM))
        return findings


def is_in(part: Fields, whole: Fields) -> bool:
    return part[: len(whole)] == whole
