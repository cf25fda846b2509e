"""`PYTHONPATH=tests python tests/project/test_numpy_table.py` writes its page afresh."""

import collections

import numpy as np
import pytest
from helpers import ROOT

from ringkernel._lowering.frontends.numpy.rules.picked import PICKED_RULES
from ringkernel._lowering.frontends.numpy.traced.table import RULES, name_of

PAGE = ROOT / "docs" / "reference" / "numpy-functions.md"
HEAD = """# NumPy's functions

What the methods of a class given to `rk.compile` can call on run-time values, beside Python's
operators, indexing, `np.r_` and `np.c_`. These tables are generated from the code. A function in
them may still be refused for one of its options or types, by name.
"""
NOTES = """
`np.ndindex` and `np.ndenumerate` can be looped over.

| Function | Note |
|---|---|
| `eigh`, `svd` | A vector's sign, or its phase if it is complex, is open and may differ from NumPy's. So may the vectors of equal values. |
| `eigh`, `svd`, `pinv`, `lstsq`, `polyfit`, `cond`, `matrix_rank` | They rotate pairs of columns until nothing changes, which takes many times as long as `solve`. A NaN or an infinity in the matrix fails the message. |
| `np.bincount` | Its length is `minlength`, and a value that is not below it fails the message. Without `minlength` it gives a part, as below, and takes values below 1,024. |
| `ndarray.view` | With another type it takes integers as other integers, and complex numbers as pairs of floats or back. Neither array can be written while the other is still in use. |
| `np.apply_along_axis` | It takes up to 256 rows, and the function is compiled once for each. |
"""  # noqa: E501
PARTS = """
## On parts whose length depends on the data

These are parts:

- `x[mask]`, and `x[:n]` or `x[n::4]` with a run-time `n`
- what `np.nonzero`, `np.unique` and the other functions of sets give
- `np.arange`, `np.zeros`, `np.ones` and `np.full` of a run-time length with a limit, such as
  `len(x[mask])` or `min(n, 100)`

A part cannot be returned or kept in an attribute. `np.pad(part, (0, 8 - len(part)))` makes a plain
array of it. If the data decide the lengths of several axes, as in `image[:rows, :columns]`, it can
only be reduced as a whole, be assigned to, and meet numbers and slices with the same ends.

Other parts can be indexed, sliced and assigned to, and take operators, ufuncs, `len`, `astype`,
`flatten`, and these functions and their methods:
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
    return HEAD + table_of(RULES) + NOTES + PARTS + table_of(for_parts)


def test_the_table_of_numpys_functions_is_what_the_code_has():
    pytest.importorskip("numpy", minversion="2.2")  # Earlier releases lack some of the functions.
    assert page() == PAGE.read_text()


if __name__ == "__main__":
    PAGE.write_text(page())
