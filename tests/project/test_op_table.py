"""`PYTHONPATH=tests python tests/project/test_op_table.py` writes its page afresh."""

import importlib
import itertools

import pytest
from helpers import ROOT, import_torch

PAGE = ROOT / "docs" / "reference" / "model-ops.md"
HEAD = """# Ops of models

What [`rk.compile`](models.md) takes. These tables are generated from the code.
An op in them may still be refused for one of its options or types, by name.
"""
SECTIONS = {
    "PyTorch": "These ATen ops have rules of their own. All views work too, as do the in-place and "
    "`out=` forms of these, and every\nop that PyTorch decomposes into them.",
    "ONNX": "From opset 7 on. A model's own functions work too. "
    "[Those of ONNX-ML](../guides/trees.md) are among these.",
}


def section(title):
    names = importlib.import_module(
        f"ringkernel._lowering.frontends.{title.lower().removeprefix('py')}"
    ).supported_ops()

    def key(name):
        return name.lstrip("_").upper()

    rows = (
        f"| {letter} | {', '.join(f'`{name}`' for name in some)} |\n"
        for letter, some in itertools.groupby(sorted(names, key=key), lambda name: key(name)[0])
    )
    return f"\n## {title}\n\n{SECTIONS[title]}\n\n| | Ops |\n|---|---|\n{''.join(rows)}"


def test_the_table_of_pytorchs_ops_is_what_the_code_has():
    import_torch()
    assert section("PyTorch") in PAGE.read_text()


def test_the_table_of_onnxs_ops_is_what_the_code_has():
    pytest.importorskip("onnx", minversion="1.24")  # Each release has more ops that are functions.
    assert section("ONNX") in PAGE.read_text()


if __name__ == "__main__":
    PAGE.write_text(HEAD + "".join(map(section, SECTIONS)))
