"""Programs keep working, so a line of api.txt may be extended, and never lost or changed.

`python tests/test_api.py` writes the file afresh.
"""

import dataclasses
import importlib
import inspect
import os
from pathlib import Path

import pytest

PINNED = Path(__file__).with_name("api.txt")
MODULES = [f"ringkernel{name}" for name in ("", ".blas", ".nn", ".ops", ".prometheus", ".ray")]
# The library makes these, so their constructors are its own.
HANDED_OUT = {
    *("Buffer", "Client", "DeadLetter", "Instance", "Kernel", "MemoryUsage", "Module", "Op"),
    *("Profile", "Server", "Status", "Timer", "Value"),
}


def signature_of(function):
    """Names, kinds and defaults. Annotations are no part of the promise."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return ""
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    bare = [each for each in bare if each.name != "self"]
    return str(inspect.Signature(bare))


def lines_of_class(name, kind):
    bases = [base.__name__ for base in kind.__mro__[1:-2] if issubclass(kind, Exception)]
    is_made_by_users = name.rpartition(".")[2] not in HANDED_OUT
    yield name + signature_of(kind) * is_made_by_users + "".join(f" < {base}" for base in bases)
    own = [base for base in kind.__mro__ if base.__module__.startswith("ringkernel")]
    members = {member for base in own for member in vars(base)}
    if dataclasses.is_dataclass(kind):
        members |= {field.name for field in dataclasses.fields(kind)}
    for member in sorted(member for member in members if member[0] != "_"):
        value = getattr(kind, member, None)
        yield f"{name}.{member}{signature_of(value) if inspect.isroutine(value) else ''}"


def lines_of(module_name):
    module = importlib.import_module(module_name)
    for member in sorted(module.__all__):
        name, value = f"{module_name}.{member}", getattr(module, member)
        if inspect.isclass(value):
            yield from lines_of_class(name, value)
        else:
            yield name + (signature_of(value) if callable(value) else "")


@pytest.mark.parametrize("module", MODULES)
def test_the_public_names_and_signatures_are_the_pinned_ones(module):
    extra = {"ringkernel.prometheus": "prometheus_client", "ringkernel.ray": "ray"}.get(module)
    if extra and f"RINGKERNEL_EXPECT_{extra.upper()}" not in os.environ:
        pytest.importorskip(extra)
    sections = [section.splitlines() for section in PINNED.read_text().split("\n\n")]
    assert list(lines_of(module)) == sections[MODULES.index(module)]


if __name__ == "__main__":
    PINNED.write_text("\n\n".join("\n".join(lines_of(module)) for module in MODULES) + "\n")
