"""`PYTHONPATH=tests python tests/project/test_numpy_table.py` writes docs/numpy-functions.md."""

import collections

import numpy as np
import pytest
from helpers import ROOT

from ringkernel._lowering.frontends.numpy.rules.picked import PICKED_RULES
from ringkernel._lowering.frontends.numpy.traced.table import RULES, name_of

PAGE = ROOT / "docs" / "numpy-functions.md"
HEAD = """# NumPy's functions

What the methods of a class given to `rk.compile` can call on run-time values, beside Python's
operators, indexing, `np.r_` and `np.c_`. These tables are generated from the code. A function in
them may still be refused for one of its options or types, by name.
"""
PARTS = """
## On parts whose length depends on the data

`x[mask]`, `x[:n]` with a run-time `n`, and what `np.nonzero` gives cannot be returned or kept in an
attribute. They can be indexed, sliced and assigned to, and take operators, ufuncs, `len`, `astype`,
and these functions and their methods:
"""
UNLISTED = ("__getitem__", "float16", "is_integer")


def table_of(functions):
    groups = collections.defaultdict(set)
    for function in functions:
        owner, _, name = name_of(function).rpartition(".")
        if isinstance(getattr(function, "__self__", None), np.ufunc):
            owner, name = f"`.{name}` of the ufuncs", function.__self__.__name__
        elif isinstance(function, np.ufunc):
            owner = "The ufuncs"
        elif owner == "operator" or name in UNLISTED:
            continue
        else:
            owner = f"`{owner}`" if owner else "Builtins"
        groups[owner].add(name)
    rows = (
        f"| {owner} | {', '.join(f'`{name}`' for name in sorted(groups[owner], key=str.lower))} |\n"
        for owner in sorted(groups, key=lambda owner: ("np" not in owner, owner.replace("`", "")))
    )
    return f"\n| Of | Names |\n|---|---|\n{''.join(rows)}"


def page():
    for_parts = (each for each in PICKED_RULES if name_of(each).startswith("np."))
    for_parts = (each for each in for_parts if not isinstance(each, np.ufunc))
    return HEAD + table_of(RULES) + PARTS + table_of(for_parts)


def test_the_table_of_numpys_functions_is_what_the_code_has():
    pytest.importorskip("numpy", minversion="2.2")  # Earlier releases lack some of the functions.
    assert page() == PAGE.read_text()


if __name__ == "__main__":
    PAGE.write_text(page())
