"""Each example is run beside the tests of its feature. This file sees that none is left out."""

from helpers import ROOT

RUN_BY = {
    "complete.py": "test_the_completion_example_prints_what_transformers_generates",
    "digits.py": "test_the_digits_demo_agrees_with_scikit_learn",
    "digits_in_cuda.py": "test_the_digits_demo_agrees_with_scikit_learn",
    "pagerank.py": "test_the_pagerank_example_runs",
    "pipeline.py": "test_the_pipeline_example_equals_scipy",
    "pole.py": "test_the_pole_example_keeps_the_pole_up",
    "pond.py": "test_the_pond_example_saves_a_moving_picture",
    "service.py": "test_the_http_examples_workers_share_one_model",
    "vad.py": "test_the_vad_example_finds_speech_as_onnx_runtime_does",
    "vector_add.py": "test_the_vector_add_example_runs",  # Only on a GPU, since it loads PTX.
}
FILES = sorted(path for path in (ROOT / "examples").iterdir() if path.is_file())


def test_every_example_has_a_test_that_runs_it():
    assert [path.name for path in FILES if path.suffix == ".py"] == sorted(RUN_BY)
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [name for name in RUN_BY.values() if f"def {name}(" not in tests] == []


def test_every_other_file_among_the_examples_is_used_by_one():
    programs = "".join(path.read_text() for path in FILES if path.suffix == ".py")
    others = [path.name for path in FILES if path.suffix != ".py"]
    assert [name for name in others if f'"{name}"' not in programs] == []
