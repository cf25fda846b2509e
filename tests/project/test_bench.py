"""The benchmarks' own machinery, with small programs in place of the real ones."""

import json

import pytest
from helpers import ROOT, import_torch, run_python


@pytest.fixture
def everything(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT)
    from bench import everything

    (tmp_path / "pytest.py").write_text("print('all passed')")
    (tmp_path / "bench.py").write_text(
        f"""if True:
        import json, sys
        name = sys.argv[1]
        assert name != "broken", "a wrong answer"
        target = {{"what": "speed", "value": 2, "limit": "at most 1", "met": name == "quick"}}
        json.dump({{"targets": [target]}}, open({str(tmp_path)!r} + f"/{{name}}.json", "w"))
        """
    )
    monkeypatch.setattr(everything, "ROOT", tmp_path)
    monkeypatch.setattr(everything.rk, "is_cuda_available", lambda: True)
    return everything


def test_a_missed_target_is_reported_and_is_no_failure(everything, tmp_path, capsys):
    assert everything.run(["quick", "slow"], 1, tmp_path) is None
    summary = capsys.readouterr().out.split("\n\n")[1].splitlines()
    assert summary == ["1 of 2 targets met", "slow        MISSED speed: 2 (at most 1)"]
    assert (tmp_path / "tests.log").read_text() == "all passed\n"


def test_a_failure_stops_nothing_else_and_its_old_results_do_not_count(
    everything, tmp_path, capsys
):
    (tmp_path / "pytest.py").write_text("raise SystemExit(1)")
    (tmp_path / "broken.json").write_text(json.dumps({"targets": [{"met": True}]}))
    assert everything.run(["broken", "quick"], 1, tmp_path) == "failed: tests, broken"
    assert "1 of 1 targets met" in capsys.readouterr().out
    assert "a wrong answer" in (tmp_path / "broken.log").read_text()


def test_the_models_benchmark_outlives_a_wrong_model_and_absent_peers(tmp_path):
    import_torch()
    for name in ("onnx", "onnxruntime"):
        pytest.importorskip(name)
    run_python(
        f"""if True:
        import json, pathlib, sys
        sys.path.insert(0, {str(ROOT)!r})
        from bench import model_hosts, models, zoo

        def never_the_same():
            module, examples = build()
            module[-2].bias.data[0] = next(biases)
            return module, examples

        build, biases = zoo.ZOO["jet_tagger"], iter(range(9))
        zoo.ZOO["jet_tagger"] = never_the_same
        del model_hosts.PEERS["ONNX Runtime, exported"]  # It takes seconds.
        out = pathlib.Path({str(tmp_path)!r})
        results = models.run(0.01, out, only=["tick_gru", "jet_tagger"], backend="cpu")
        (out / "models.json").write_text(json.dumps(results))
        """,
        CUDA_VISIBLE_DEVICES="",
    )
    results = json.loads((tmp_path / "models.json").read_text())
    assert results["failed"] == ["jet_tagger"]
    assert "Not equal to tolerance" in results["jet_tagger"]["failure"]
    found = results["tick_gru"]
    assert sorted(found["rows"]) == ["ONNX Runtime, traced", "ringkernel"]
    assert sorted(found["absent"]) == ["PyTorch graph", "torch.compile in a graph"]
    assert min(found["cold"]["seconds"], found["warm"]["seconds"], found["blocks"]) > 0


def test_the_trees_benchmark_gives_its_two_verdicts(tmp_path):
    import_torch()
    for name in ("onnx", "onnxruntime"):
        pytest.importorskip(name)
    run_python(
        f"""if True:
        import pathlib, sys
        sys.path.insert(0, {str(ROOT)!r})
        from bench import models, targets, trees

        trees.TREES = 40
        results = models.run(0.01, pathlib.Path({str(tmp_path)!r}), only=["trees"], backend="cpu")
        assert (results["failed"], len(results["trees"]["rows"])) == ([], 3), results
        assert [target["limit"] for target in targets.judged] == ["at most 2.3", "at least 4"]
        """
    )


def test_the_recurrent_benchmark_gives_a_verdict_and_a_rate(tmp_path):
    import_torch()
    run_python(
        f"""if True:
        import pathlib, sys
        sys.path.insert(0, {str(ROOT)!r})
        from bench import models, recurrent, targets

        recurrent.LIMITS = {{(1, 16): 1.6}}
        out = pathlib.Path({str(tmp_path)!r})
        results = models.run(0.005, out, only=["recurrent"], backend="cpu")
        assert not results["failed"], results
        assert min(results["recurrent"]["LSTM, 1 layers of 16"]["calls a second"]) > 0
        assert [target["limit"] for target in targets.judged] == ["at most 1.6"]
        """
    )


def test_the_decoders_benchmark_times_right_tokens_and_fails_on_wrong_ones(tmp_path):
    import_torch()
    pytest.importorskip("transformers")
    run_python(
        f"""if True:
        import json, pathlib, sys
        sys.path.insert(0, {str(ROOT)!r})
        from transformers import GPT2LMHeadModel, LlamaForCausalLM  # Once for all the workers.
        from bench import decoder_hosts, decoders, models

        def forgetful(self, token, position):
            return forward(self, token, position * (self.model.config.model_type != "llama"))

        forward, decoder_hosts.Decoder.forward = decoder_hosts.Decoder.forward, forgetful
        tiny = dict(num_hidden_layers=1, hidden_size=36, vocab_size=99, initializer_range=0.2)
        decoder_hosts.CONFIGS["smollm2"] |= tiny | dict(intermediate_size=48)
        decoder_hosts.CONFIGS["gpt2"] |= tiny
        decoders.OTHERS = [decoders.WHOLE_GPU, decoders.EAGER]
        out = pathlib.Path({str(tmp_path)!r})
        results = models.run(0.1, out, only=["smollm2_128", "gpt2_128"], backend="cpu")
        (out / "models.json").write_text(json.dumps(results))
        """,
        CUDA_VISIBLE_DEVICES="",
    )
    results = json.loads((tmp_path / "models.json").read_text())
    assert results["failed"] == ["smollm2_128"]
    assert "AssertionError: position" in results["smollm2_128"]["failure"]
    found = results["gpt2_128"]
    assert list(found["rows"]) == ["every multiprocessor, ringkernel", "ringkernel"]
    assert list(found["absent"]) == ["PyTorch graph"]
    assert found["same tokens"] > 0.9
    assert found["bytes read"] == 2 * (12 * 36 * 36 + 15 * 36 + 99 * 36)


def test_the_programs_benchmark_outlives_absent_peers(tmp_path):
    import_torch()
    run_python(
        f"""if True:
        import json, pathlib, sys
        sys.path.insert(0, {str(ROOT)!r})
        import numpy as np, torch
        from bench import program_hosts, program_peers, programs

        out = pathlib.Path({str(tmp_path)!r})
        results = programs.run(0.01, out, only=["fir", "overhead"], backend="cpu")
        (out / "programs.json").write_text(json.dumps(results))

        # No graph can be captured here, but the steps in one can be checked.
        for name, peers in program_peers.PEERS.items():
            calls = program_hosts.Calls(name)
            for make in peers.values():
                step, state = make(calls.make(), lambda x: torch.from_numpy(np.array(x)))
                for number, (request,) in enumerate(calls.inputs[:5]):
                    results = step(torch.tensor(request), *state)
                    count = len(results) - len(state)
                    calls.check(number, [y.numpy() for y in results[:count]])
                    state = results[count:]
        """,
        CUDA_VISIBLE_DEVICES="",
    )
    results = json.loads((tmp_path / "programs.json").read_text())
    assert results["failed"] == []
    assert sorted(results["fir"]["rows"]) == ["NumPy", "ringkernel"]
    assert list(results["fir"]["absent"]) == ["PyTorch graph"]
    assert len(results["overhead"]["rows"]) == 4
    assert "Stages" in (tmp_path / "programs-fir.txt").read_text()
