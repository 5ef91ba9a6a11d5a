"""The functions for arrays, against NumPy's own arithmetic in f64."""

import copy
import json
import math
import multiprocessing
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qgemm

FORMATS = ["q4_0", "q8_0", "q4_k", "bf16", "int3", "int4", "int8", "nf4", "fp8"]


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def assert_close(actual, expected, within=1e-5):
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= within * np.linalg.norm(expected)


def exact(x, weights):
    return x.astype(np.float64) @ weights.dequantize().T


def silu(x):
    return x / (1 + np.exp(-x))


class OnlyDlpack:
    def __init__(self, array, is_old=False):
        self.array, self.is_old = array, is_old

    def __dlpack__(self, **options):
        if self.is_old and options:
            raise TypeError
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("format", FORMATS)
def test_a_product_is_that_of_the_dequantized_weights(rng, format):
    values, x = floats(rng, 150, 512), floats(rng, 2, 3, 512)
    weights = qgemm.quantize(values, format)
    assert weights.shape == (150, 512) and weights.format.startswith(format)
    assert_close(weights.dequantize(), values, 0.25 if format == "int3" else 0.11)
    assert_close(qgemm.matmul(x, weights, precision="f32"), exact(x, weights))
    assert_close(qgemm.matmul(x, weights), exact(x, weights), 0.02)


def test_any_layout_gives_the_same_bits(rng):
    weights, x = qgemm.quantize(floats(rng, 20, 64), "q8_0"), floats(rng, 4, 6, 128)
    misaligned = np.frombuffer(b"\0" + x[..., :64].tobytes(), np.float32, offset=1)
    for view in (
        x[..., :64],
        x[..., ::2],
        x[::-1, ::2, :64],
        x[..., 64:].transpose(1, 0, 2),
        x[0, 0, :64],
        x[:0, :, :64],
        np.asfortranarray(x[..., :64]),
        np.broadcast_to(x[0, 0, :64], (3, 64)),
        misaligned.reshape(-1, 64),
        x[..., :64].astype(np.float16),
    ):
        expected = qgemm.matmul(view.copy(), weights)
        assert expected.shape == (*view.shape[:-1], 20) and expected.dtype == view.dtype
        assert_close(expected, exact(view, weights), 0.02)
        assert np.array_equal(qgemm.matmul(view, weights), expected)
        if view.flags.aligned:
            assert np.array_equal(qgemm.matmul(OnlyDlpack(view), weights), expected)
    assert np.array_equal(
        qgemm.matmul(OnlyDlpack(x[..., :64], True), weights), qgemm.matmul(x[..., :64], weights)
    )


def test_weights_may_be_empty(rng):
    assert qgemm.matmul(floats(rng, 3, 32), qgemm.quantize(floats(rng, 0, 32), "q4_0")).shape == (
        3,
        0,
    )
    assert not qgemm.matmul(floats(rng, 3, 0), qgemm.quantize(floats(rng, 5, 0), "int4")).any()


def test_endings_are_fused(rng):
    up, gate = (qgemm.quantize(floats(rng, 40, 64) / 8, format) for format in ("q8_0", "int4"))
    x, bias, gate_bias, residual = (
        floats(rng, 3, 64),
        floats(rng, 40),
        floats(rng, 40),
        floats(rng, 3, 40),
    )
    out = np.empty((3, 40), np.float32)
    y = qgemm.matmul(
        x,
        up,
        bias=bias,
        gate=gate,
        gate_bias=gate_bias,
        activation="silu",
        residual=residual,
        precision="f32",
        out=out,
    )
    assert y is out
    assert_close(y, (exact(x, up) + bias) * silu(exact(x, gate) + gate_bias) + residual)
    gelu = exact(x, up) * (1 + np.vectorize(math.erf)(exact(x, up) / math.sqrt(2))) / 2
    assert_close(qgemm.matmul(x, up, activation="gelu", precision="f32"), gelu)
    first, second = qgemm.matmul_many(x, [up, gate], biases=[None, bias])
    assert np.array_equal(first, qgemm.matmul(x, up))
    assert np.array_equal(second, qgemm.matmul(x, gate, bias=bias))


def test_a_mixture_equals_a_loop(rng):
    gates, ups, downs = (
        qgemm.quantize(floats(rng, 5, *shape) / 8, "int8")
        for shape in ((32, 64), (32, 64), (64, 32))
    )
    x, ids, shares = floats(rng, 2, 3, 64), rng.integers(5, size=(2, 3, 2)), floats(rng, 2, 3, 2)
    gate, up = (np.einsum("btk,btsnk->btsn", x, stack.dequantize()[ids]) for stack in (gates, ups))
    assert_close(qgemm.matmul_experts(x, ups, ids, precision="f32"), up)
    inner = (silu(gate) * up).astype(np.float32)
    expected = np.einsum("bts,btsk,btsnk->btn", shares, inner, downs.dequantize()[ids])
    assert_close(qgemm.matmul_experts(inner, downs, ids, shares, precision="f32"), expected)
    whole = qgemm.matmul_experts(
        x, ups, ids, shares, gate=gates, activation="silu", down=downs, precision="f32"
    )
    assert_close(whole, expected)


def test_attention_equals_a_softmax(rng):
    q, mask = floats(rng, 2, 5, 4, 16), floats(rng, 5, 9)
    # These have heads before tokens in memory.
    k, v = (floats(rng, 2, 2, 9, size).swapaxes(1, 2) for size in (16, 8))
    logits = np.einsum("bqhd,bkhd->bhqk", q, k.repeat(2, axis=2)) / 4
    hidden = np.triu(np.full((5, 9), -np.inf), 5)
    for options, added in (({}, 0), ({"causal": True}, hidden), ({"mask": mask}, mask)):
        shares = np.exp(logits + added)
        expected = np.einsum(
            "bhqk,bkhd->bqhd", shares / shares.sum(-1, keepdims=True), v.repeat(2, axis=2)
        )
        assert_close(qgemm.attention(q, k, v, **options), expected)
        assert_close(qgemm.attention(q[1], k[1], v[1], **options), expected[1])


def test_a_checkpoint_is_a_mapping_whose_weights_survive_pickling(fixtures):
    folders = [path.parent for path in fixtures.glob("*/config.json")]
    assert len(folders) > 20
    for folder in folders:
        checkpoint = qgemm.open(folder, gptq_zeros="borrow" if "borrow" in folder.name else None)
        name = next(name for name in checkpoint if name.startswith("layer"))
        assert (
            name in checkpoint and "nothing" not in checkpoint and checkpoint.get("nothing") is None
        )
        weights = checkpoint[name]
        again = pickle.loads(pickle.dumps(weights))
        assert again.format == weights.format and np.array_equal(
            again.dequantize(), weights.dequantize()
        )
        assert np.array_equal(
            weights.dequantize().ravel(), checkpoint.tensor("expected").ravel()
        ), folder.name
        assert copy.deepcopy(weights) is weights


def test_the_source_of_blocks_is_ggufs():
    values = np.arange(-8, 8, dtype=np.float32).repeat(2)[None]
    blocks = qgemm.quantize(values, "q4_0").source()["q4_0.blocks"]
    assert blocks.tobytes() == np.float16(1).tobytes() + bytes(
        0x80 + 0x11 * (i // 2) for i in range(16)
    )


def test_bad_arguments_name_both_values(rng):
    weights, x = qgemm.quantize(floats(rng, 32, 32), "q4_0"), floats(rng, 2, 32)
    stack, ids, read_only = (
        qgemm.stack([weights] * 3),
        np.zeros((2, 1), int),
        np.broadcast_to(x.copy(), x.shape),
    )
    for kind, words, call in (
        (ValueError, r"\[2, 31\].*32", lambda: qgemm.matmul(x[:, :31], weights)),
        (ValueError, r"\[\].*32", lambda: qgemm.matmul(np.zeros((), np.float32), weights)),
        (TypeError, "float64.*float32", lambda: qgemm.matmul(x.astype(float), weights)),
        (TypeError, "big-endian.*float32", lambda: qgemm.matmul(x.astype(">f4"), weights)),
        (TypeError, "list.*array", lambda: qgemm.matmul([1.0], weights)),
        (ValueError, r"\[2, 32\].*\[32\]", lambda: qgemm.matmul(x, weights, bias=x)),
        (ValueError, r"\[32\].*\[2, 32\]", lambda: qgemm.matmul(x, weights, out=x[0].copy())),
        (ValueError, "overlaps `x`", lambda: qgemm.matmul(x, weights, out=x)),
        (ValueError, "writable", lambda: qgemm.matmul(x, weights, out=read_only)),
        (ValueError, "relu.*silu", lambda: qgemm.matmul(x, weights, activation="relu")),
        (ValueError, r"\[3, 32, 32\].*one matrix", lambda: qgemm.matmul(x, stack)),
        (ValueError, "-1.*3", lambda: qgemm.matmul_experts(x, stack, ids - 1)),
        (ValueError, r"\[2, 32\].*\[1, 32\]", lambda: qgemm.matmul_experts(x, stack, ids[:1])),
        (ValueError, "q9.*q4_0.*int8", lambda: qgemm.quantize(x, "q9")),
        (ValueError, "32.*256", lambda: qgemm.quantize(x, "q4_k")),
        (
            ValueError,
            "row 99",
            lambda: qgemm.quantize(np.pad(x[:1] * np.nan, ((99, 0), (0, 0))), "int4"),
        ),
        (ValueError, "lacks q4_0.blocks", lambda: qgemm.from_source({"q4_0.shape": ids[:, 0]})),
        (
            ValueError,
            "2 heads.*3",
            lambda: qgemm.attention(floats(rng, 1, 3, 8), *[floats(rng, 1, 2, 8)] * 2),
        ),
        (FileNotFoundError, "no-such-model", lambda: qgemm.open("no-such-model")),
    ):
        with pytest.raises(kind, match=words):
            call()


def test_a_panic_is_an_ordinary_exception(rng):
    with pytest.raises(RuntimeError, match="was asked to"):
        qgemm.matmul.__self__._panic()
    assert qgemm.matmul(floats(rng, 64, 512), qgemm.quantize(floats(rng, 512, 512), "q4_0")).any()


def test_threads_and_forked_processes_get_the_same_bits(rng):
    weights, x = qgemm.quantize(floats(rng, 512, 512), "q4_0"), floats(rng, 64, 512)
    qgemm.set_num_threads(3)
    expected = qgemm.matmul(x, weights)
    assert qgemm.get_num_threads() == 3

    def check(_=None):
        assert np.array_equal(qgemm.matmul(x, weights), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(100)))
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_other_threads_run_during_a_product(rng):
    weights, x = qgemm.quantize(floats(rng, 2048, 1024), "f32"), floats(rng, 2048, 1024)
    y = np.full((2048, 2048), np.nan, np.float32)
    worker = threading.Thread(target=lambda: qgemm.matmul(x, weights, out=y))
    worker.start()
    is_partly_written = False
    while worker.is_alive() and not is_partly_written:
        is_partly_written = not np.isnan(y[0, 0]) and np.isnan(y[-1, -1])
        time.sleep(0)
    worker.join()
    assert is_partly_written


def test_a_profile_has_the_products_and_the_ranges(rng, tmp_path):
    weights, name = qgemm.quantize(floats(rng, 20, 64), "q4_0"), 'a "range"\n'
    with qgemm.profile.Profile() as profile:
        qgemm.profile.range_push(name)
        qgemm.profile.mark("now")
        qgemm.matmul(floats(rng, 3, 64), weights, label="up")
        qgemm.profile.range_pop()
        with pytest.raises(RuntimeError, match="only after"):
            profile.summary()
    assert "up q4_0 3×20×64" in profile.summary() and not qgemm.profile.is_available()
    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {name, "now"} <= {event.get("name") for event in events}
