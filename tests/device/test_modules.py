"""Loading, linking and launching existing CUDA code."""

import gc
import pickle
import shutil
import subprocess

import numpy as np
import pytest
from actors import counter
from helpers import PATIENCE, ROOT, eventually, longest_lease, run_python, shared_array, to_numpy

import ringkernel as rk
from ringkernel._compiler import elf
from ringkernel._compiler.link import link
from ringkernel._core.code import read_linkables

PTX = ROOT / "examples" / "vector_add.ptx"
LIBRARY = """
    __device__ float table[6] = {1, 2, 3, 4, 5, 6};
    __device__ float cube(float x) { return x * x * x + table[0] - 1; }
"""
KERNELS = """
    __device__ float cube(float);
    __constant__ int offset;

    extern "C" __global__ void cubes(float* x, double scale, long long n) {
      const long long i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) x[i] = scale * cube(x[i]) + offset;
    }
    extern "C" __global__ void coordinates(int* cells, int rows, short columns) {
      const int x = blockIdx.x * blockDim.x + threadIdx.x;
      const int y = blockIdx.y * blockDim.y + threadIdx.y;
      if (y < rows && x < columns) cells[y * columns + x] += 1000 * y + x;
    }
    extern "C" __global__ void reverse(int* x, int n) {
      extern __shared__ int staged[];
      for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = x[i];
      __syncthreads();
      for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = staged[n - 1 - i];
    }
    extern "C" __global__ void gate(volatile int* open, int* out) {
      while (!*open) __nanosleep(1000);
      *out = 1;
    }
    __global__ void mangled() {}
"""
RELOCATABLE = "--relocatable-device-code=true"
ONE = rk.LaunchConfig(1, 1)


@pytest.fixture
def module(runtime):
    """With a kernel beside it that never leaves by itself."""
    kernel = runtime.launch(counter, lease=longest_lease(runtime), idle=None)
    yield runtime.load([KERNELS, LIBRARY])
    assert kernel.call("add", 5, timeout=PATIENCE) == 5


@pytest.mark.parametrize("n", [0, 1, 1001])
def test_a_linked_function_runs_on_buffers_and_other_arrays(runtime, module, n):
    x, cubes = np.arange(n, dtype="f4") % 50, module.function("cubes")
    buffer = runtime.array(x)
    with runtime.paused():
        foreign = shared_array(runtime, x)
    for array in (buffer, foreign):
        cubes(rk.LaunchConfig.linear(n, 100), array, np.float64(0.5), np.int64(n))
    assert np.array_equal(buffer.read(), 0.5 * x**3)
    with runtime.paused():
        assert np.array_equal(to_numpy(foreign), 0.5 * x**3)


def test_a_two_dimensional_launch_covers_each_cell_once(runtime, module):
    cells = runtime.zeros((37, 50), "i4")
    module.function("coordinates")(
        rk.LaunchConfig.grid_2d(37, 50, 7, 3), cells, np.int32(37), np.int16(50)
    )
    assert np.array_equal(cells.read(), 1000 * np.arange(37)[:, None] + np.arange(50))


def test_dynamic_shared_memory_past_48_kib_and_past_the_limit(runtime, module):
    x, reverse = runtime.array(np.arange(15_000), "i4"), module.function("reverse")
    reverse(rk.LaunchConfig(1, 70, shared_bytes=x.nbytes), x, np.int32(x.size))
    assert np.array_equal(x.read(), np.arange(15_000)[::-1])
    with pytest.raises(rk.LaunchError, match=r"function 'reverse'.*1,000,000"):
        reverse(rk.LaunchConfig(1, 70, shared_bytes=10**6), x, np.int32(1))


def test_global_variables_are_buffers_that_keep_their_module(runtime):
    module, x = runtime.load([KERNELS, LIBRARY]), runtime.array([2], "f4")
    table = module.variable("table", "f4", (2, 3))
    assert table.read().tolist() == [[1, 2, 3], [4, 5, 6]]
    table.write(np.full((2, 3), 11))
    module.variable("offset", "i4").write([100])
    module.function("cubes")(ONE, x, np.float64(1), np.int64(1))
    assert x.read() == 118
    with pytest.raises(rk.MessageError, match="has 24 bytes"):
        module.variable("table", "f4", 5)
    del module
    gc.collect()
    runtime.trim()
    assert table.read().sum() == 66


def test_writing_a_constant_does_not_crash_the_cpu_backend():
    table = rk.Runtime("cpu").load("extern const int table[2] = {1, 2};").variable("table", "i4")
    assert table.read().tolist() == [1, 2]
    table.write([3, 4])


def test_wrong_names_and_arguments_are_refused(runtime, module):
    for name in ("nothing", "mangled", "table", "printf"):
        with pytest.raises(KeyError, match=name):
            module.function(name)
    for name in ("nothing", "cubes"):
        with pytest.raises(KeyError, match=name):
            module.variable(name, "u1")
    cells, function = runtime.zeros(1, "i4"), module.function("coordinates")
    for arguments, complaint in [
        ((cells, 1), "takes 3 arguments, not 2"),
        ((cells, np.int64(1), 1), "argument 2 has 4 bytes"),
        ((cells, cells, 1), "argument 2 has 4 bytes"),
        ((cells, 1, 1), r"such as np.int32\(1\)"),
        (([1], 1, 1), "must be a Buffer"),
    ]:
        with pytest.raises(rk.MessageError, match=complaint):
            function(ONE, *arguments)
    with pytest.raises(TypeError, match="LaunchConfig"):
        function(cells, 1, 1)


def test_a_launch_that_times_out_keeps_its_arrays(runtime, module):
    is_open, out = runtime.zeros(1, "i4", mapped=True), runtime.zeros(1, "i4")
    try:
        with pytest.raises(rk.KernelTimeoutError, match="still running"):
            module.function("gate")(ONE, is_open, out, timeout=0.01)
        out.free()
        gc.collect()
        assert runtime.memory().buffers == 2
    finally:
        is_open.write([1])
    eventually(lambda: runtime.memory().buffers == 1)


def test_a_fault_in_an_ordinary_launch_is_reported(backend):
    run_python(
        """
        module = rk.Runtime().load('extern "C" __global__ void poke(int* p) { *p = 1; }')
        with pytest.raises(rk.DeviceFaultError, match="'poke' faulted.*illegal"):
            module.function("poke")(rk.LaunchConfig(1, 1), None)
        """,
        backend,
    )


def cuber(library):
    body = "const float mine = ctx.all_reduce(rk::max, cube(request)); reply = mine;"
    handler = rk.Handler(body, request="f4", reply="f4", scope="grid")
    return rk.Actor({"cube": handler}, preamble="__device__ float cube(float);", link=library)


def test_a_handler_calls_a_linked_function(launch, tmp_path):
    (tmp_path / "library.cu").write_text(LIBRARY)
    actor = pickle.loads(pickle.dumps(cuber(tmp_path / "library.cu")))
    assert launch(actor, threads=32).call("cube", 3) == 27
    with pytest.raises(rk.CompileError, match="cube"):
        launch(cuber("__device__ int other;"), threads=32)


def test_the_linker_needs_no_gpu_and_gives_its_logs_and_debug_information():
    parts = read_linkables([KERNELS, rk.compile_ptx(LIBRARY, options=RELOCATABLE), PTX])
    cubin, log = link(parts, 90)
    assert {"cubes", "vector_add", "table"} <= {symbol.name for symbol in elf.symbols(cubin.data)}
    assert "vector_add" in log
    assert b".debug_info" not in cubin.data
    assert b".debug_info" in link(parts, 90, debug=True)[0].data
    with pytest.raises(rk.CompileError, match=r"(?i)undefined reference.*cube") as caught:
        link(parts[:1], 90)
    assert "cube" in caught.value.log
    with pytest.raises(rk.CompileError, match=r"line 29.*nonsense"):
        link(read_linkables(PTX.read_text().replace("add.f32", "nonsense")), 90)


def test_code_is_told_by_its_contents_and_damage_is_refused(tmp_path):
    cubin = link(read_linkables(PTX), 90)[0].data
    (tmp_path / "saved.txt").write_bytes(b"\xef\xbb\xbf" + PTX.read_bytes().replace(b"\n", b"\r\n"))
    parts = read_linkables([cubin, PTX.read_bytes() + b"\0", tmp_path / "saved.txt"])
    assert [part.kind for part in parts] == ["cubin", "ptx", "ptx"]
    assert "vector_add" in link(parts[2:], 90)[1]
    for damaged in (cubin[:20], cubin[:-1], b"", b"\1\2\3"):
        with pytest.raises(rk.CompileError, match=r"cut short|is not PTX"):
            read_linkables(damaged)
    with pytest.raises(TypeError, match=r"Path\('add.ptx'\)"):
        read_linkables("add.ptx")


def test_the_cpu_backend_refuses_gpu_binaries():
    with rk.Runtime("cpu") as runtime:
        with pytest.raises(rk.LaunchError, match="needs a GPU"):
            runtime.load(PTX)
        with pytest.raises(rk.LaunchError, match="needs a GPU"):
            runtime.launch(cuber(PTX))
        with pytest.raises(ValueError, match="no code"):
            runtime.load([])


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("kind", ["ptx", "cubin", "fatbin", "compile"])
def test_what_nvcc_makes_is_loaded_and_linked_beside_a_resident_kernel(tmp_path, kind):
    def nvcc(source, *flags):
        (tmp_path / "in.cu").write_text(source)
        command = ["nvcc", "-arch=native", f"--{kind}", *flags, "in.cu", "-o", "out"]
        subprocess.run(command, cwd=tmp_path, check=True)
        return (tmp_path / "out").read_bytes()

    library = nvcc(LIBRARY, "-rdc=true")
    with rk.Runtime("cuda") as runtime:
        kernel = runtime.launch(cuber(library), lease=None, idle=None, blocks=4)
        linked = runtime.load([nvcc(KERNELS, "-rdc=true"), library], debug=True)
        assert "cubes" in linked.log
        modules = [linked] if kind == "compile" else [linked, runtime.load(nvcc(LIBRARY + KERNELS))]
        for module in modules:
            x = runtime.array([2], "f4")
            module.function("cubes")(ONE, x, np.float64(1), np.int64(1), timeout=PATIENCE)
            assert x.read() == kernel.call("cube", 2) == 8


@pytest.mark.gpu
def test_a_cubin_for_another_gpu_is_refused():
    with rk.Runtime("cuda") as runtime:
        other = 75 if runtime._backend.device.architecture >= 80 else 90
        with pytest.raises(rk.CompileError, match="cannot be loaded"):
            runtime.load(link(read_linkables(PTX), other)[0].data)
        assert runtime.launch(counter).call("add", 1) == 1


@pytest.mark.gpu
def test_the_vector_add_example_runs():
    assert "equal" in run_python(f"import runpy; runpy.run_path('{PTX.with_suffix('.py')}')")


def test_launch_configs_cover_their_elements():
    assert [rk.LaunchConfig.linear(n, 64).grid[0] for n in (0, 1, 64, 65)] == [0, 1, 1, 2]
    assert rk.LaunchConfig.grid_2d(17, 100, 32, 8) == rk.LaunchConfig((4, 3, 1), (32, 8))
    for make in (
        lambda: rk.LaunchConfig.linear(-1),
        lambda: rk.LaunchConfig.linear(10, 0),
        lambda: rk.LaunchConfig.linear(1.5),
        lambda: rk.LaunchConfig.linear(2**40, 1),
        lambda: rk.LaunchConfig.grid_2d(10**7, 1),
        lambda: rk.LaunchConfig(1, (64, 32)),
        lambda: rk.LaunchConfig((1, 1, 1, 1), 1),
        lambda: rk.LaunchConfig(1, 1, shared_bytes=-1),
    ):
        with pytest.raises(rk.LaunchError):
            make()
