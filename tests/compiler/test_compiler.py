import os
import shutil
import subprocess
from pathlib import Path

import pytest
from actors import careless

import ringkernel as rk
from ringkernel._compiler import cache, host, nvrtc
from ringkernel._compiler.elf import own_variables
from ringkernel._compiler.generate import Unit, generate
from ringkernel._compiler.plan import plan_launch
from ringkernel._core.includes import find_headers
from ringkernel._core.paths import CUDA_SRC


@pytest.fixture(params=["nvrtc", "host"])
def build(request):
    """Both compilers work without a GPU."""

    def build(actor):
        unit = generate(plan_launch(actor))
        return (
            nvrtc.compile_cubin(unit, 90)
            if request.param == "nvrtc"
            else host.compile_library(unit)
        )

    return build


def actor_of(body, **options):
    return rk.Actor({"go": rk.Handler(body, reply="i4")}, **options)


def test_an_error_points_at_the_line_of_the_body_and_of_the_python_file(build):
    body = """
        reply = 1;
        reply += no_such_thing;
    """
    with pytest.raises(rk.CompileError) as caught:
        build(actor_of(body))
    lines = Path(__file__).read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if "no_such_thing" in line)
    first, second = str(caught.value).splitlines()
    assert first.startswith(f"handler 'go', line 3 ({__file__}:{number}): ")
    assert second.split() == ["reply", "+=", "no_such_thing;"]
    assert "no_such_thing" in caught.value.log


def test_an_error_points_into_a_file_a_header_or_a_hook(build, tmp_path):
    source, header = tmp_path / "my (v2) helpers.cu", tmp_path / "inner.h"
    source.write_text('#include "inner.h"\nint one() { return oops; }\n')
    header.write_text("\n\nint two() { return uh_oh; }\n")
    with pytest.raises(rk.CompileError) as caught:
        build(actor_of("", preamble=source, resume="\nnot_here();"))
    for place in (f"{source}, line 2", f"{header}, line 3", "resume, line 2"):
        assert place in str(caught.value)


@pytest.fixture(params=["nvrtc", "g++", "clang++"])
def errors_in(request, monkeypatch):
    """Each compiler has its own wording."""
    if request.param != "nvrtc":
        if not shutil.which(request.param):
            pytest.skip(f"{request.param} is not installed")
        monkeypatch.setenv("CXX", request.param)

    def errors_in(*lines):
        handler = rk.Handler("\n".join(lines), request=[("a", "f4")], reply=[("r", "f4")])
        state = [("total", "f4"), ("points", [("x", "f4")], (3,))]
        unit = generate(plan_launch(rk.Actor({"go": handler}, state=state)))
        is_host = request.param != "nvrtc"
        with pytest.raises(rk.CompileError) as caught:
            host.compile_library(unit) if is_host else nvrtc.compile_cubin(unit, 90)
        return [line.partition(": ")[2] for line in str(caught.value).splitlines()[::2]]

    return errors_in


def test_a_missing_member_is_reported_of_what_the_user_wrote(errors_in):
    errors = errors_in(
        "state.totl += request.a;",
        "            state.total = request.total;",
        "            reply.total = state.total;",
        "state.points[1 + 1].y = 1;",
        "ctx.nothing();",
    )
    assert [error.partition(";")[0] for error in errors] == [
        "'state' has no member named 'totl'",
        "'request' has no member named 'total'",
        "'reply' has no member named 'total'",
        "'state.points[1 + 1]' has no member named 'y'",
        "'ctx' has no member named 'nothing'",
    ]


def test_a_missing_member_is_not_blamed_on_a_neighbour_that_has_it(errors_in):
    assert "'state'" not in errors_in("state.total = (request).total;")[0]


def test_no_error_shows_the_names_in_generated_code(errors_in):
    errors = errors_in(
        "int x = state;", "request.a = 1;", "reply = 1.0f;", "(state).totl;", "int y = ctx;"
    )
    assert len(errors) == 5
    assert "decltype(state)" in errors[0]
    assert not [error for error in errors if "rk_" in error]


def test_an_unclosed_brace_is_blamed_on_its_own_handler(build):
    actor = rk.Actor({"open": rk.Handler("if (true) {\n"), "fine": rk.Handler("int x = 0;")})
    with pytest.raises(rk.CompileError, match=r"^handler 'open', line 1"):
        build(actor)


@pytest.mark.parametrize(
    "code",
    [
        "__global__ void k() {}\nvoid run() { k<<<1, 32>>>(); }",
        "int main() { float* p; cudaMalloc(&p, 4); }",
    ],
)
def test_host_code_in_a_cu_file_is_explained(build, tmp_path, code):
    (tmp_path / "program.cu").write_text(code)
    with pytest.raises(rk.CompileError, match="looks like host code"):
        build(actor_of("", preamble=tmp_path / "program.cu"))


def test_a_host_header_is_explained():
    with pytest.raises(rk.CompileError, match="looks like host code"):
        rk.compile_ptx("#include <iostream>")


STANDARD = ["assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string"]
USES_THE_STANDARD = """
    int standard(float x) {
      assert(x < FLT_MAX && UINT64_MAX > LLONG_MAX && INT16_MIN == SHRT_MIN);
      const uint_least8_t one = 1;
      NS::uintptr_t two = 2;
      NS::memcpy(&two, &one, NS::size_t(1));
      if (x < 0) NS::printf("%d\\n", NS::abs(-1));
      return int(NS::sqrt(x) * M_SQRT2 * M_SQRT1_2 + NS::fmax(x, 1.0f) + 0.5f) + two + NS::isnan(x);
    }
"""


@pytest.mark.parametrize(("form", "space"), [("<{}.h>", ""), ("<c{}>", "std")])
def test_the_headers_of_c_can_be_included(runtime, form, space, capsys):
    includes = "".join(f"#include {form.format(name)}\n" for name in STANDARD)
    source = includes + USES_THE_STANDARD.replace("NS", space)
    actor = actor_of("reply = standard(16); standard(-1);", preamble=source)
    kernel = runtime.launch(actor)
    assert kernel.call("go") == 21
    kernel.terminate()
    assert capsys.readouterr().out == "1\n"
    assert nvrtc.compile_cubin(generate(plan_launch(actor)), 89).startswith(b"\x7fELF")
    source = f"#include <cuda/std/cstdint>\n{source}#include <cuda/std/limits>\n"
    source = source.replace("int standard", "__device__ int standard")
    assert ".entry" in rk.compile_ptx(source + "__global__ void k(int* x) { *x = standard(*x); }")


@pytest.mark.parametrize(
    ("preamble", "body", "expected"),
    [
        ("", 'printf("%f", sin(double(reply))); assert(reply);', False),
        ("__device__ int mine = 3;", "reply = ++mine;", True),
        ("namespace mine { static __device__ int count; }", "reply = ++mine::count;", True),
        ("", "static int mine; reply = ++mine;", True),
    ],
)
def test_code_with_variables_is_told_from_code_without(preamble, body, expected):
    actor = rk.Actor({"go": rk.Handler(body, reply="i4")}, preamble=preamble)
    assert bool(own_variables(nvrtc.compile_cubin(generate(plan_launch(actor)), 90))) == expected


@pytest.mark.parametrize(
    ("preamble", "body"),
    [
        ("__device__ int mine[2] = {3, 4}, *at = mine + 1;", "reply = (*at--)++;"),
        ("namespace mine { static __device__ int count = 3; }", "reply = ++mine::count;"),
        ("", "static int mine; reply = mine += 4;"),
        ("__device__ int many[300000];", "reply = many[request] += 4;"),
    ],
)
def test_variables_start_afresh_at_every_launch(runtime, preamble, body):
    actor = rk.Actor({"go": rk.Handler(body, request="i4", reply="i4")}, preamble=preamble)
    for _ in range(3):
        kernel = runtime.launch(actor)
        assert kernel.call("go", 5) == 4
        assert kernel.call("go", 5) != 4
        kernel.terminate()


@pytest.mark.gpu
def test_code_with_variables_is_loaded_once():
    actor = rk.Actor({"go": rk.Handler("++mine;")}, preamble="__device__ int mine;")
    with rk.Runtime("cuda") as runtime:
        runtime.launch(actor).terminate()
        assert runtime.launch(actor)._life.memory.placement.code[0].reused


def test_compile_ptx_needs_no_gpu(tmp_path):
    source = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= FACTOR; }'
    (tmp_path / "twice.cu").write_text(source)
    ptx = rk.compile_ptx(tmp_path / "twice.cu", arch="sm_89", options="-DFACTOR=3")
    assert ".entry twice" in ptx
    assert ".target sm_89" in ptx
    with pytest.raises(rk.CompileError, match=r"source, line 1.*FACTOR"):
        rk.compile_ptx(source)
    with pytest.raises(rk.CompileError, match="architecture"):
        rk.compile_ptx(source, arch="sm_11")


def test_preambles_defines_includes_and_options_reach_the_body(runtime, tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include" / "far.h").write_text("constexpr int far_away = 1;")
    (tmp_path / "near.h").write_text("constexpr int nearby = 20;")
    (tmp_path / "helpers.cu").write_text('#include "near.h"\n#include <far.h>\n// no newline \\')
    actor = actor_of(
        "reply = far_away + nearby + helper() + size + OPTION;",
        preamble=[tmp_path / "helpers.cu", "struct State {};\nint helper() { return 300; }"],
        include_dirs=tmp_path / "include",
        defines={"size": 4000, "T": None},
        options=["-DOPTION=50000", "--use_fast_math"],
    )
    (tmp_path / "helpers.cu").unlink()  # It has been read.
    assert runtime.launch(actor).call("go") == 54321


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RINGKERNEL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_cached_kernel_is_not_compiled_again_and_a_damaged_one_is(build, own_cache):
    binary = build(actor_of("reply = 1;"))
    (entry,) = own_cache.iterdir()
    whole, identity = entry.read_bytes(), entry.stat().st_ino
    os.link(entry, own_cache.parent / "keeps the inode in use")
    assert build(actor_of("reply = 1;")) == binary
    assert entry.stat().st_ino == identity
    for damaged in (b"", whole[:-1] + bytes([whole[-1] ^ 1])):
        entry.write_bytes(damaged)
        assert build(actor_of("reply = 1;")).startswith(b"\x7fELF")
        assert len(entry.read_bytes()) == len(whole)
        assert entry.read_bytes() != damaged


@pytest.mark.parametrize("include", ['#include "outer.h"', '#define NAME "outer.h"\n#include NAME'])
def test_editing_an_included_header_changes_the_kernel(runtime, own_cache, tmp_path, include):
    (tmp_path / "deep").mkdir()
    (tmp_path / "outer.h").write_text('#include "deep/middle.h"')
    (tmp_path / "deep" / "middle.h").write_text('#include "inner.h"')
    actor = actor_of("reply = VALUE;", preamble=include, include_dirs=[tmp_path])
    for value in (1, 2):
        (tmp_path / "deep" / "inner.h").write_text(f"#define VALUE {value}")
        assert runtime.launch(actor).call("go") == value


def test_the_cache_depends_on_the_headers_that_a_unit_includes_and_no_others(own_cache, tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "used.h").write_text('#include "inner.h"\n// #include "unused.h"\n// #include UNKNOWN')
    unit, builds = Unit('#include "used.h"', (), (), {}), []
    for edited in ("inner.h", "unused.h", "inner.h", "unused.h"):
        (own / edited).write_text(f"// {len(builds)} {edited}")
        cache.cached(unit, [], [own], lambda edited=edited: builds.append(edited) or b"code")
    assert builds == ["inner.h", "inner.h"]


def test_the_cache_sees_every_header_of_ours_that_the_compiler_reads(tmp_path):
    unit = generate(plan_launch(careless, checked=True))
    (tmp_path / "unit.cpp").write_text(unit.text)
    folders = [f"-I{folder}" for folder in host._OWN_FOLDERS]
    command = [*host.compiler()[0], "-std=c++17", "-DRINGKERNEL_CPU", *folders, "-MM", "unit.cpp"]
    words = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    read = {Path(word).resolve() for word in words if word.startswith(str(CUDA_SRC))}
    seen = find_headers(unit.text, host._OWN_FOLDERS).own.keys()
    assert len(read) > 20
    assert read <= seen
    assert not any(path.parent.name in ("ops", "nn", "stencil") for path in seen)


def test_an_option_and_its_value_may_be_given_apart(build, own_cache, tmp_path):
    options = ["-D", "FACTOR=3", "-I", str(tmp_path), "-DGONE", "--undefine-macro", "GONE"]
    actor = actor_of("int GONE = reply = VALUE;", preamble="#include <value.h>", options=options)
    (tmp_path / "value.h").write_text("#define VALUE FACTOR")
    build(actor)
    (tmp_path / "value.h").write_text("#error edited")
    with pytest.raises(rk.CompileError, match="edited"):
        build(actor)


def test_a_cache_that_cannot_be_written_is_no_error(build, own_cache):
    own_cache.write_text("a file where the folder should be")
    assert build(actor_of("")).startswith(b"\x7fELF")


def test_the_cache_stays_bounded_and_touches_only_its_own_files(own_cache, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 8)
    own_cache.mkdir()
    (own_cache / "notes.bin").touch()
    unit = generate(plan_launch(actor_of("")))
    for n in range(20):
        assert cache.cached(unit, [str(n)], [], lambda: b"code") == b"code"
    assert len(list(own_cache.iterdir())) <= 9
    assert (own_cache / "notes.bin").exists()
