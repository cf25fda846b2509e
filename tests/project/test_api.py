"""Programs keep working, so a line of api.txt may be extended, and never lost or changed.

`PYTHONPATH=tests python tests/project/test_api.py` writes the file afresh.
"""

import argparse
import ast
import importlib
import inspect
import os
import pkgutil
import textwrap
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

import ringkernel as rk
from ringkernel._cli import _parser
from ringkernel._kernel.endpoint import OneInstance

PINNED = ROOT / "tests" / "api.txt"
PACKAGE = Path(rk.__file__).parent
MODULES = [f"ringkernel{name}" for name in ("", ".blas", ".nn", ".ops", ".prometheus", ".ray")]
SECTIONS = [*MODULES, "profile", "metrics", "commands"]
EXTRAS = {
    "ringkernel.prometheus": "prometheus_client",
    "metrics": "prometheus_client",
    "ringkernel.ray": "ray",
}
# The library makes these, so their constructors are its own.
HANDED_OUT = {
    *(
        "Buffer",
        "Client",
        "Compiled",
        "CompiledObject",
        "DeadLetter",
        "Instance",
        "Kernel",
        "MemoryUsage",
        "Module",
        "Op",
    ),
    *("Periodic", "Profile", "Server", "Status", "Timer", "Value"),
}
# Likewise, and they are not exported. Each goes by the expression that gives one.
UNNAMED = {
    "ringkernel": {
        "Client[index]": "_kernel.serving.client._ClientsInstance",
        "Kernel.phase_times()[phase]": "_kernel.state.PhaseTime",
        "Kernel.submit()": "_kernel.future.Future",
        "Module.function()": "_device.modules.Function",
    },
    "ringkernel.ray": {"Kernel.submit()": "_future.MessageFuture"},
}
BASES = {rk.Actor: "Actor", rk.Handler: "Handler", Future: "concurrent.futures.Future"}
OPERATORS = ("add", "sub", "mul", "truediv", "matmul", "pow")
PROTOCOLS = {
    f"__{name}__"
    for name in (
        *("enter", "exit", "aenter", "aexit", "aiter", "await", "call", "getitem", "iter", "len"),
        *("array", "cuda_array_interface", "dlpack", "dlpack_device", "str", "eq", "neg"),
        *(side + operator for operator in OPERATORS for side in ("", "r")),
    )
}
CALLED_WITH_KEYWORDS = {"__array__", "__call__", "__dlpack__"}


def signature_of(function):
    """Names, kinds and defaults. Annotations are no part of the promise."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return ""
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    bare = [each for each in bare if each.name != "self"]
    return str(inspect.Signature(bare))


def attributes_set_by(kind):
    """Those that its methods assign to `self`, or give to `vars(self).update`."""
    for method in filter(inspect.isfunction, vars(kind).values()):
        if Path(method.__code__.co_filename).is_relative_to(PACKAGE):  # Or else it is generated.
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        yield name
                    case ast.Call() if ast.unparse(node.func) == "vars(self).update":
                        yield from filter(None, (keyword.arg for keyword in node.keywords))


def members_of(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("ringkernel")]
    names = {
        name
        for base in own
        for name in (*vars(base), *inspect.get_annotations(base), *attributes_set_by(base))
    }
    if issubclass(kind, OneInstance):
        names.remove("__getitem__")  # It has the extension's, which always raises.
    return sorted(name for name in names if name[0] != "_" or name in PROTOCOLS)


def lines_of_class(name, kind, *, is_made_by_users):
    line = name + signature_of(kind) * is_made_by_users
    if issubclass(kind, Exception):
        line += "".join(f" < {base.__name__}" for base in kind.__mro__[1:-2])
    elif issubclass(kind, tuple):
        line += f" < tuple({', '.join(kind._fields)})"
    else:
        line += "".join(f" < {BASES[base]}" for base in kind.__mro__[1:] if base in BASES)
    yield line
    for member in members_of(kind):
        value = getattr(kind, member, None)
        has_signature = member[0] != "_" or member in CALLED_WITH_KEYWORDS
        signature = signature_of(value) if has_signature and inspect.isroutine(value) else ""
        yield f"{name}.{member}{signature}"


def lines_of_module(module_name):
    module = importlib.import_module(module_name)
    for member in sorted(module.__all__):
        name, value = f"{module_name}.{member}", getattr(module, member)
        if inspect.isclass(value):
            yield from lines_of_class(name, value, is_made_by_users=member not in HANDED_OUT)
        else:
            yield name + (signature_of(value) if callable(value) else "")
    for expression, path in UNNAMED.get(module_name, {}).items():
        kind = pkgutil.resolve_name(f"{module_name}.{path}")
        yield from lines_of_class(f"{module_name}.{expression}", kind, is_made_by_users=False)


def lines_of_profile():
    with rk.Runtime("cpu") as runtime, runtime.profile() as profile:
        pass
    for name in members_of(rk.Profile):
        if isinstance(table := getattr(profile, name), np.ndarray):
            for field in table.dtype.names:
                yield f"ringkernel.Profile.{name}[{field!r}]: {table.dtype[field]}"


def lines_of_metrics():
    from ringkernel.prometheus import Collector

    with rk.Runtime("cpu") as runtime:
        runtime.launch("echo", name="echo")
        for family in Collector(runtime).collect():
            yield f"{family.name}{{{', '.join(family.samples[0].labels)}}}: {family.type}"


def lines_of_command(parser):
    yield parser.prog
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from lines_of_command(command)
        elif action.dest != "help":
            flags = "/".join(action.option_strings) or action.dest
            choices = f" {{{','.join(action.choices)}}}" if action.choices else ""
            yield f"{parser.prog} {flags}{choices} (default {action.default!r})"


def lines_of(section):
    if section in MODULES:
        return lines_of_module(section)
    if section == "commands":
        return lines_of_command(_parser())
    return lines_of_profile() if section == "profile" else lines_of_metrics()


def need(section):
    extra = EXTRAS.get(section)
    if extra and f"RINGKERNEL_EXPECT_{extra.upper()}" not in os.environ:
        pytest.importorskip(extra)


@pytest.mark.parametrize("section", SECTIONS)
def test_the_public_names_and_signatures_are_the_pinned_ones(section):
    need(section)
    pinned = [text.splitlines() for text in PINNED.read_text().split("\n\n")]
    assert list(lines_of(section)) == pinned[SECTIONS.index(section)]


def test_twins_take_what_a_local_kernel_takes():
    need("ringkernel.ray")
    cluster = importlib.import_module("ringkernel.ray")
    twins = [(cluster.Kernel, rk.Kernel), (cluster.Instance, rk.Instance), (rk.Client, rk.Kernel)]
    for twin, local in twins:
        for name in set(members_of(twin)) & set(members_of(local)):
            if name[0] != "_" and inspect.isroutine(method := getattr(twin, name)):
                assert (name, signature_of(method)) == (name, signature_of(getattr(local, name)))


if __name__ == "__main__":
    PINNED.write_text("\n\n".join("\n".join(lines_of(section)) for section in SECTIONS) + "\n")
