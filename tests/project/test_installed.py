"""What an installed copy must have, besides Python and the extension. CI runs this on the wheel."""

import re
from pathlib import Path

import pytest
from helpers import STORED, run_python

import ringkernel as rk
from ringkernel._core.paths import page


def test_every_page_that_an_error_cites_is_installed():
    sources = [path.read_text() for path in Path(rk.__file__).parent.rglob("*.py")]
    cited = {name for text in sources for name in re.findall(r"\{page\('([\w-]+)'\)\}", text)}
    assert cited
    assert [name for name in cited if not page(name).is_file()] == []


def test_a_refusal_gives_the_whole_path_of_its_page():
    def body(reply):
        reply = sorted([1])  # noqa: F841

    with pytest.raises(rk.CompileError) as caught:
        rk.Actor({"go": rk.Handler(body, reply="i4")})
    assert Path(re.search(r"see (/.*\.md)", str(caught.value))[1]).is_file()


def test_code_for_a_gpu_needs_no_compiler_on_the_machine(tmp_path):
    code = f"""
        from ringkernel._compiler import generate, nvrtc, plan
        actor = rk.load({str(STORED / "model-1.rk")!r})
        unit = generate.generate(plan.plan_launch(actor))
        assert nvrtc.compile_cubin(unit, 89)[1:4] == b"ELF"
        if rk.is_cuda_available():
            from compiled_helpers import Memory, check_calls
            check_calls(rk.Runtime("cuda").launch(actor).methods.forward, Memory())
    """
    run_python(code, PATH="/nonexistent", CXX="/nonexistent", RINGKERNEL_CACHE_DIR=str(tmp_path))
