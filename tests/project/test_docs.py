import os
import re
import shlex
import shutil
import sys
import tomllib

import numpy as np
import pytest
from client_helpers import need, run_tool, start_tool
from helpers import ROOT, finish, import_torch, run_python
from ray_helpers import import_ray

import ringkernel as rk
from ringkernel._cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
C_CLIENT = ROOT / "docs/reference/c-client.md"
FENCED = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)
RUN, ONLY_READ = {"python", "sh"}, {"diagram", "output"}
# On a page with any of these, all blocks are steps that run in order, in one folder.
STEPS = {"bash", "c", "cmake", "rust"}


def blocks(page, kind):
    return [code for tag, code in FENCED.findall(page.read_text()) if tag == kind]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def has_steps(page):
    return any(blocks(page, kind) for kind in STEPS)


def name_of(page):
    return str(page.relative_to(ROOT))


EXAMPLES = {
    f"{name_of(page)}-{number}": code
    for page in PAGES
    if not has_steps(page)
    for number, code in enumerate(blocks(page, "python"))
}
COMMANDS = {
    shlex.join(words)
    for page in PAGES
    for code in blocks(page, "sh")
    for line in code.splitlines()
    if (words := shlex.split(line, comments=True))
}
OWN_COMMANDS = {command for command in COMMANDS if command.startswith("ringkernel ")}

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_in_the_docs_runs_and_its_assertions_hold(backend, name, tmp_path):
    assert "assert " in EXAMPLES[name]
    if "import torch" in EXAMPLES[name]:
        import_torch()
    for package in ("prometheus_client", "skl2onnx", "transformers"):
        if re.search(rf"(import|from) {package}", EXAMPLES[name]):
            pytest.importorskip(package)
    if "torch.onnx" in EXAMPLES[name]:
        pytest.importorskip("onnxscript")
    if "ringkernel.ray" in EXAMPLES[name]:
        import_ray()
    (file := tmp_path / "example.py").write_text(EXAMPLES[name])
    run_python(f"import runpy; runpy.run_path({str(file)!r}, run_name='__main__')", backend)


@pytest.mark.parametrize("page", list(filter(has_steps, PAGES)), ids=name_of)
def test_a_pages_steps_succeed_in_order(backend, page, socket_path):
    import_torch()
    pytest.importorskip("prometheus_client")
    need("cmake"), need("pkg-config")
    has_rust = bool(shutil.which("rustc")) and "|2024" in run_tool("rustc", "-h")
    folder, script = socket_path.parent, ["set -ex", "trap 'jobs -p | xargs -r kill' EXIT"]
    for number, (kind, code) in enumerate(FENCED.findall(page.read_text())):
        if kind == "python":
            (folder / f"step{number}.py").write_text(code)
            script.append(f"python step{number}.py")
        elif code.startswith("rustc") and not has_rust:
            continue
        elif kind in STEPS:  # A file's first line has its name.
            script.append(code) if kind == "bash" else (folder / code.split()[1]).write_text(code)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = "bash", "-c", "\n".join([f"cd {folder}", *script])
    printed = finish(start_tool(*command, PATH=path, RINGKERNEL_BACKEND=backend), timeout=240)[0]
    answers = np.array(re.findall(r"^(-?\d+\.\d+) (-?\d+\.\d+)$", printed, re.MULTILINE), float)
    np.testing.assert_allclose(
        answers, np.tile(np.load(folder / "expected.npy"), (9 + has_rust, 1)), atol=1e-5
    )
    shown = [line for code in blocks(page, "output") for line in code.splitlines()]
    assert set(shown) <= {*printed.splitlines(), *(folder / "policy.h").read_text().splitlines()}


@pytest.mark.parametrize("command", sorted(OWN_COMMANDS))
def test_a_ringkernel_command_in_the_docs_succeeds(backend, command, monkeypatch):
    monkeypatch.setenv("RINGKERNEL_BACKEND", backend)
    assert main(shlex.split(command)[1:]) == 0


@pytest.mark.parametrize("command", sorted(COMMANDS - OWN_COMMANDS))
def test_ci_runs_any_other_command_in_the_docs(command):
    """These install packages, which takes a network. CI may set variables on either side."""
    line = rf"^ *(\w+=\S+ )*{re.escape(command)}( \w+=\S+)*$"
    assert re.search(line, (ROOT / ".ci" / "run").read_text(), re.MULTILINE)


@each_page
def test_a_page_has_no_kind_of_block_that_nothing_runs(page):
    assert {tag for tag, _ in FENCED.findall(page.read_text())} <= RUN | ONLY_READ | STEPS
    # Markdown's other ways to make a block: tildes, a fence in a list or a quote, and indenting.
    assert re.findall(r"```.*|~~~.*|<pre.*|\n\n(?: {4}|\t).*", prose(page)) == []


@each_page
def test_a_pages_links_and_their_anchors_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\(([^)]+)\)", prose(page))
    assert [link for link in links if "://" not in link and not resolves(link)] == []


@each_page
def test_the_files_that_a_page_names_exist(page):
    folders = r"(?:\.ci|bench|client|cuda_src|examples|model|ptx|ringkernel|tests)"
    paths = re.findall(rf"`(?:python )?({folders}/[\w./]*)", prose(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_names_every_page_and_every_extra_for_users():
    readme = prose(ROOT / "README.md")
    assert [name for name in map(name_of, PAGES[1:]) if f"({name})" not in readme] == []
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].keys() - {"bench", "lint", "test"}
    assert [extra for extra in sorted(extras) if f"`{extra}`" not in readme] == []


@pytest.mark.parametrize(("library", "page"), [("nn", "networks"), ("ops", "ops"), ("blas", "ops")])
def test_a_library_exports_only_what_its_page_has(library, page):
    module, text = getattr(rk, library), (ROOT / "docs" / "reference" / f"{page}.md").read_text()
    assert [name for name in module.__all__ if not re.search(rf"[`.]{name}[`(]", text)] == []
    assert sorted(name for name in vars(module) if name[0] != "_") == sorted(module.__all__)


def test_every_option_of_a_command_and_every_name_of_the_c_client_is_in_the_reference():
    options = set(re.findall(r"--[\w-]+", (ROOT / "tests/api.txt").read_text()))
    commands = (ROOT / "docs/reference/commands.md").read_text()
    assert [option for option in options if option not in commands] == []
    header = (ROOT / "client/include/ringkernel.h").read_text()
    names, text = set(re.findall(r"\b(?:rk_\w+(?=\()|RK_\w+)", header)), prose(C_CLIENT)
    assert [name for name in names if f"`{name}" not in text] == []


def test_every_exported_name_is_in_the_reference():
    reference = (ROOT / "docs" / "reference" / "python.md").read_text()
    assert [name for name in rk.__all__ if name not in reference] == []
    public = {name for name in vars(rk) if not name.startswith("_")}
    assert public - {"prometheus", "ray"} == set(rk.__all__)  # Those two are imported by name.
