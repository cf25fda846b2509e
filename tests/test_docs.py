import re

import pytest
from conftest import ROOT
from helpers import import_torch, run_python
from ray_helpers import import_ray

import ringkernel as rk

EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_in_the_docs_runs_and_its_assertions_hold(backend, name, tmp_path):
    assert "assert " in EXAMPLES[name]
    if "import torch" in EXAMPLES[name]:
        import_torch()
    if "import prometheus_client" in EXAMPLES[name]:
        pytest.importorskip("prometheus_client")
    if "ringkernel.ray" in EXAMPLES[name]:
        import_ray()
    (file := tmp_path / "example.py").write_text(EXAMPLES[name])
    run_python(f"import runpy; runpy.run_path({str(file)!r}, run_name='__main__')", backend)


@pytest.mark.parametrize(
    ("library", "page"), [("nn", "inference"), ("ops", "ops"), ("blas", "ops")]
)
def test_a_library_exports_only_what_its_page_has(library, page):
    module, text = getattr(rk, library), (ROOT / "docs" / f"{page}.md").read_text()
    assert [name for name in module.__all__ if not re.search(rf"[`.]{name}[`(]", text)] == []
    assert sorted(name for name in vars(module) if name[0] != "_") == sorted(module.__all__)


def test_every_exported_name_is_in_the_reference():
    reference = (ROOT / "docs" / "python.md").read_text()
    assert [name for name in rk.__all__ if name not in reference] == []
    public = {name for name in vars(rk) if not name.startswith("_")}
    assert public - {"prometheus", "ray"} == set(rk.__all__)  # Those two are imported by name.
