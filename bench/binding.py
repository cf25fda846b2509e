"""What the binding, the timer and the check add to a call. Needs nanobind and no GPU."""

import functools
import importlib
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import nanobind
import numpy as np

from .timing import Case, Pause, in_rounds, summarise, time_doubling


def run(scale: float, out: Path) -> dict[str, Any]:
    home = Path(nanobind.include_dir()).parent
    folders = [home / "include", home / "ext/robin_map/include", np.get_include()]
    includes = [f"-I{folder}" for folder in (*folders, sysconfig.get_path("include"))]
    sources = [Path(__file__).with_name("binding.cpp"), home / "src" / "nb_combined.cpp"]
    flags = ["-O3", "-DNDEBUG", "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden"]
    with tempfile.TemporaryDirectory() as scratch:
        output = ["-fno-strict-aliasing", "-o", f"{scratch}/bindings.so"]
        subprocess.run(["c++", *flags, *includes, *sources, *output], check=True)
        sys.path.insert(0, scratch)
        module = importlib.import_module("bindings")

    cases: dict[str, tuple[Case, int]] = {
        name: (functools.partial(time_doubling, call, 16, pause=Pause()), int(200_000 * scale))
        for name, call in (("C API", module.with_c_api), ("nanobind", module.with_nanobind))
    }
    rows = {name: summarise(samples) for name, samples in in_rounds(cases, 10).items()}
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    print(*processor, f"with Python {sys.version.split()[0]}, nanobind {nanobind.__version__}")
    for name, row in rows.items():
        print(f"{name:10} p50 {row['p50']:.2f} µs")
    return {"processor": processor, "rows": rows}
