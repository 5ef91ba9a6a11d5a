"""PyTorch's modules, against PyTorch on the dequantized weights."""

import copy
import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import qgemm

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from qgemm.torch import Linear, quantize_  # noqa: E402


def error(actual, expected):
    return ((actual.double() - expected.double()).norm() / expected.double().norm()).item()


def network(format="int4", seed=0, **options):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 96), nn.LayerNorm(96), nn.Linear(96, 30, bias=False))
    assert quantize_(model, format, **options).converted == ["0", "2"]
    return model.eval()


@pytest.fixture
def x():
    return torch.randn(2, 5, 64, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize(
    ("dtype", "within"), [(torch.float32, 1e-6), (torch.float16, 1e-3), (torch.bfloat16, 8e-3)]
)
def test_linear_is_pytorchs_on_the_dequantized_weights(x, dtype, within):
    weights, bias = (
        qgemm.quantize(torch.randn(30, 64, dtype=dtype), "q4_0"),
        torch.randn(30, dtype=dtype),
    )
    layer, floats = Linear(weights, bias, precision="f32"), torch.from_numpy(weights.dequantize())
    for view in (x, x.transpose(0, 1), x[0, 0], x.mT.contiguous().mT):
        y = layer(view.to(dtype))
        expected = nn.functional.linear(view.to(dtype).float(), floats, bias.float())
        assert y.dtype == dtype and y.shape == expected.shape and error(y, expected) < within
    assert layer(x[:0].to(dtype)).shape == (0, 5, 30)


def test_the_operator_passes_pytorchs_checks(x):
    layer = network()[0]
    torch.library.opcheck(torch.ops.qgemm.linear, (x, layer.handle(), layer.bias, 96, 64, None))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_it_compiles_as_one_graph(x, backend):
    model = network(precision="f32")
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for view in (x, x[:, :3], x[:, :2]):
        assert error(compiled(view), model(view)) < 1e-5
    with pytest.raises(RuntimeError, match="no gradient"):
        compiled(x).sum().backward()
    model.load_state_dict(network(seed=1).state_dict())
    assert error(compiled(x), model(x)) < 1e-5


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_in_another_process(x, tmp_path, strict):
    model = network()
    tokens = {"input": {1: torch.export.Dim("tokens")}}
    program = torch.export.export(model, (x,), dynamic_shapes=tokens, strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save((x[:, :3], model(x[:, :3]).detach()), tmp_path / "case.pt")
    script = """
import torch, qgemm.torch
(x, y), program = torch.load("case.pt"), torch.export.load("model.pt2").module()
assert torch.equal(program(x), y)
with qgemm.profile.Profile() as profile:
    program(x)
profile.write_trace("trace.json")
assert "pack" not in open("trace.json").read()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("format", ["int4", "q8_0", "nf4", "fp8"])
def test_copies_and_saved_states_give_the_same_bits(x, format):
    model, file = network(format), io.BytesIO()
    expected, loaded = model(x), network("q4_0", seed=1)
    torch.save(model.state_dict(), file)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    copies = [loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    del model
    assert all(torch.equal(other(x), expected) for other in copies)


def test_a_state_is_the_source_format_and_is_checked():
    model = network(group_size=32)
    state = model.state_dict()
    codes, scales = (state[f"2.weight.int4-g32.{part}"] for part in ("codes", "scales"))
    codes = torch.stack((codes & 15, codes >> 4), -1).flatten(1)
    assert torch.equal((codes - 8.0) * scales.float().repeat_interleave(32, 1), model[2].weight)
    with pytest.raises(RuntimeError, match=r"\(30, 96\), not \(96, 64\)"):
        model[0].load_state_dict(model[2].state_dict(), strict=False)
    with pytest.raises(RuntimeError, match="Missing key.*weight.int4-g32"):
        model[2].load_state_dict(nn.Linear(96, 30, bias=False).state_dict())
    with pytest.raises(RuntimeError, match="in place"):
        model[2].weight.data.zero_()


def test_a_gradient_raises(x):
    with pytest.raises(RuntimeError, match="no gradient"):
        network()(x.requires_grad_()).sum().backward()
    with pytest.raises(TypeError, match="gradient"):
        qgemm.matmul(x, network()[0].weights)


def test_bad_input_names_both_values(x):
    layer = network()[0]
    with pytest.raises(ValueError, match=r"\[2, 5, 63\].*64"):
        layer(x[..., 1:])
    with pytest.raises(TypeError, match="float64.*float32"):
        layer(x.double())
    with pytest.raises(ValueError, match="meta.*cpu"):
        layer(x.to("meta"))
    with pytest.raises(ValueError, match="int9|bits"):
        quantize_(nn.Sequential(), "int9")


def test_a_layer_that_cannot_be_converted_stays_and_is_reported():
    shared, attention = nn.Linear(64, 8), nn.MultiheadAttention(32, 2)
    model = nn.Sequential(
        shared, nn.Linear(33, 8), nn.Linear(64, 8, device="meta"), attention, shared
    )
    before = list(model)
    with pytest.warns(UserWarning, match="3 layers"):
        report = quantize_(model, "q4_0")
    assert report.converted == ["0", "4"] and model[0] is model[4]
    assert list(report.skipped) == ["1", "2", "3.out_proj"] and "33" in report.skipped["1"]
    assert list(model)[1:4] == before[1:4]


def test_code_that_reads_a_weight_gets_the_dequantized_one():
    block = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval()
    x = torch.randn(2, 5, 32)
    with torch.no_grad():
        expected = block(x)
        quantize_(block, "q8_0", filter_fn=lambda _, name: name.startswith("linear"))
        assert 0 < error(block(x), expected) < 0.02


def test_products_follow_pytorchs_threads_and_start_none(tmp_path):
    layer, x = (
        Linear(qgemm.torch._ops.GEMM.quantize(torch.randn(2048, 1024), "q4_0")),
        torch.randn(256, 1024),
    )
    before = torch.get_num_threads()
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        x.repeat(8, 8).exp()
        running = set(Path("/proc/self/task").iterdir())
        with qgemm.profile.Profile() as profile:
            layer(x)
        assert profile.summary().split("256×2048×1024")[1].split()[1] == str(threads)
        assert set(Path("/proc/self/task").iterdir()) <= running
    with pytest.raises(RuntimeError, match="was asked to"):
        qgemm.torch._ops.GEMM._panic()


def test_forked_workers_of_a_data_loader_run_it():
    layer, x = Linear(qgemm.quantize(torch.randn(1024, 512), "int4")), torch.randn(4, 64, 512)
    expected = layer(x)
    loader = torch.utils.data.DataLoader(
        x, None, num_workers=2, collate_fn=layer, multiprocessing_context="fork", timeout=60
    )
    assert torch.equal(torch.stack(list(loader)), expected)


def test_pytorchs_profiler_shows_the_operator_with_its_shapes(x):
    with torch.profiler.profile(record_shapes=True) as profile:
        network()[0](x)
    event = next(event for event in profile.events() if event.name == "qgemm::linear")
    assert event.input_shapes[0] == [2, 5, 64] and event.concrete_inputs[3:5] == [96, 64]


def test_tensors_whose_memory_is_not_their_values_are_refused(x):
    layer, negated = network()[0], torch.complex(x, x).conj().imag
    with pytest.raises(TypeError, match="no memory"):
        qgemm.quantize(layer.weight, "q4_0")
    with pytest.raises(TypeError, match="resolve_neg"):
        qgemm.matmul(negated, layer.weights)
    assert torch.equal(layer(negated), layer(-x))


def build_collector(folder):
    """Intel's reference collector, as the library's own tests build it."""
    root, cargo = (
        Path(__file__).parents[3],
        "cargo metadata --locked --format-version=1 --filter-platform=host-tuple",
    )
    packages = json.loads(subprocess.check_output(cargo.split(), cwd=root))["packages"]
    sources = next(
        Path(one["manifest_path"]).with_name("c-library")
        for one in packages
        if one["name"] == "ittapi-sys"
    )
    includes = [
        f"-I{sources / part}" for part in ("include", "src/ittnotify", "src/ittnotify_refcol")
    ]
    subprocess.check_call(
        [
            "cc",
            "-shared",
            "-fPIC",
            *includes,
            root / "tests/profile/collector.c",
            "-o",
            folder / "collector.so",
        ]
    )
    return folder / "collector.so"


@pytest.mark.slow
def test_our_ranges_nest_inside_those_of_emit_itt(tmp_path):
    program = """if True:
        import torch, qgemm, qgemm.torch
        layer = qgemm.torch.Linear(qgemm.quantize(torch.ones(16, 32), "q4_0"), label="ours")
        with torch.autograd.profiler.emit_itt():
            layer(torch.ones(1, 32))"""
    variables = {
        "INTEL_LIBITTNOTIFY64": build_collector(tmp_path),
        "INTEL_LIBITTNOTIFY_LOG_DIR": tmp_path,
    }
    subprocess.check_call([sys.executable, "-c", program], env=os.environ | variables)
    stack, around = [], []
    for line in (line for log in tmp_path.glob("*.log") for line in log.read_text().splitlines()):
        if "task_begin" in line:
            stack.append(line.split("args: ")[1])
            around += [stack[0]] * ("domain=qgemm handle=ours" in line)
        elif "task_end" in line:
            stack.pop()
    assert around and not stack
    assert all(name.startswith("domain=PyTorch handle=qgemm::linear") for name in around)
