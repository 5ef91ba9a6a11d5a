"""Whole models, against transformers on the dequantized weights. The writers here follow each
format's description, and share no code with the loader."""

import copy
import json
import os

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from safetensors.torch import load_file, save_file  # noqa: E402

import qgemm.torch  # noqa: E402

pytestmark = pytest.mark.slow

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.1,
    "pad_token_id": 0,
}
MIXTURE = {"num_local_experts": 4, "num_experts_per_tok": 2}
KINDS = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {},
    "qwen3": {},
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": 2.0},
    "mixtral": MIXTURE,
    "qwen3_moe": MIXTURE | {"moe_intermediate_size": 32, "norm_topk_prob": True},
    "gpt_oss": MIXTURE | {"sliding_window": 4},
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4},
}
IDS = torch.arange(22).view(2, 11) * 7 % 95 + 1
PADDED = torch.tensor([[1] * 11, [0] * 3 + [1] * 8])
GROUP = 32


def random_model(kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **KINDS[kind])
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, values in model.named_parameters():
        if values.dim() == 1 or name.endswith("bias"):
            values.data += torch.randn_like(values) / 10
    return model.eval().requires_grad_(False)


def assert_same_logits(model, reference, within=1e-4):
    for mask in (None, PADDED):
        actual, expected = (
            one(IDS, attention_mask=mask).logits[:, 3:] for one in (model, reference)
        )
        assert (actual - expected).norm() < within * expected.norm()


def pack(codes, order=range(8)):
    """Nibbles into words, along the last axis."""
    nibbles = codes.to(torch.int64).unflatten(-1, (-1, 8))[..., list(order)]
    return (nibbles << torch.arange(0, 32, 4)).sum(-1).to(torch.int32)


def quantized(method, weight):
    """A layer's tensors, and the weights that they stand for."""
    n, k = weight.shape
    if method == "fp8":
        scales = weight.view(n // 16, 16, -1, 16).abs().amax((1, 3)) / 448
        each = scales.repeat_interleave(16, 0).repeat_interleave(16, 1)
        codes = (weight / each).to(torch.float8_e4m3fn)
        return {"weight": codes, "weight_scale_inv": scales}, codes.float() * each
    scales = (weight.view(n, -1, GROUP).abs().amax(-1) / 6).half()
    zeros = torch.full(scales.shape, 8) + (
        0 if method == "compressed-tensors" else torch.randint(-1, 2, scales.shape)
    )
    each, zero = (values.repeat_interleave(GROUP, 1).float() for values in (scales, zeros))
    codes, awq = (weight / each).round() + zero, (0, 2, 4, 6, 1, 3, 5, 7)
    tensors = {
        "gptq": {"qweight": pack(codes).T, "qzeros": pack(zeros.T - 1), "scales": scales.T},
        "awq": {"qweight": pack(codes.T, awq), "qzeros": pack(zeros.T, awq), "scales": scales.T},
        "compressed-tensors": {
            "weight_packed": pack(codes),
            "weight_scale": scales,
            "weight_shape": torch.tensor([n, k]),
        },
    }
    return tensors[method], (codes - zero) * each


def settings(method):
    weights = {
        "num_bits": 4,
        "type": "int",
        "symmetric": True,
        "strategy": "group",
        "group_size": GROUP,
    }
    return {"quant_method": method} | {
        "gptq": {"bits": 4, "group_size": GROUP, "sym": False},
        "awq": {"bits": 4, "group_size": GROUP, "version": "gemm", "zero_point": True},
        "fp8": {"weight_block_size": [16, 16]},
        "compressed-tensors": {
            "format": "pack-quantized",
            "config_groups": {"all": {"targets": ["Linear"], "weights": weights}},
        },
    }[method]


def write_checkpoint(kind, method, folder):
    """Returns transformers' own model of the dequantized weights."""
    random_model(kind).save_pretrained(folder)
    floats, stored = load_file(folder / "model.safetensors"), {}
    for key, values in list(floats.items()):
        if key.endswith(("proj.weight", "w1.weight", "w2.weight", "w3.weight")):
            parts, floats[key] = quantized(method, values)
            stored |= {
                key.removesuffix("weight") + part: parts[part].contiguous() for part in parts
            }
        else:
            stored[key] = values
    save_file(floats, folder / "model.safetensors", {"format": "pt"})
    reference = transformers.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager"
    )
    reference = copy.deepcopy(reference)
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"quantization_config": settings(method)})
    )
    return reference


@pytest.mark.parametrize("method", ["gptq", "awq", "compressed-tensors", "fp8"])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "mixtral", "qwen3_moe"])
def test_a_quantized_checkpoint_gives_transformers_logits(tmp_path, kind, method):
    reference = write_checkpoint(kind, method, tmp_path)
    model = qgemm.torch.from_pretrained(tmp_path, precision="f32")
    assert_same_logits(model, reference)
    # Only norms, biases and routers are floats.
    assert max(values.numel() for values in model.parameters()) <= 4 * 64


@pytest.mark.parametrize("kind", KINDS)
def test_a_float_checkpoint_generates_as_transformers_does_and_can_be_quantized(tmp_path, kind):
    reference = random_model(kind)
    reference.save_pretrained(tmp_path)
    model = qgemm.torch.from_pretrained(tmp_path)
    assert model.config._attn_implementation == "qgemm"
    assert_same_logits(model, reference)
    for cache in (None, "static"):
        options = {"attention_mask": PADDED, "max_new_tokens": 5, "cache_implementation": cache}
        assert torch.equal(model.generate(IDS, **options), reference.generate(IDS, **options))
    report = qgemm.torch.quantize_(model, "f16")
    assert report.converted and not report.skipped
    assert_same_logits(model, reference, 0.01)


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "gpt_oss"])
def test_a_model_of_transformers_is_converted_compiled_and_copied(kind):
    reference = random_model(kind)
    model = copy.deepcopy(reference)
    report = qgemm.torch.quantize_(model, "f32")
    assert not report.skipped and (
        kind == "llama" or "model.layers.0.mlp.experts" in report.converted
    )
    qgemm.torch.register_attention()
    model.set_attn_implementation("qgemm")
    assert_same_logits(model, reference)
    assert_same_logits(torch.compile(model, fullgraph=True, backend="aot_eager"), reference)
    other = copy.deepcopy(model)
    other.load_state_dict(model.state_dict())
    assert_same_logits(other, reference)
    program = torch.export.export(model, (IDS,), {"use_cache": False}).module()
    assert torch.equal(program(IDS, use_cache=False).logits, model(IDS).logits)


@pytest.mark.parametrize(
    ("kind", "architecture"),
    [
        ("llama", "llama"),
        ("mixtral", "llama"),
        ("qwen2", "qwen2"),
        ("qwen3", "qwen3"),
        ("qwen3_moe", "qwen3moe"),
    ],
)
def test_a_gguf_file_gives_transformers_logits(tmp_path, kind, architecture):
    gguf = pytest.importorskip("gguf")
    reference, writer = random_model(kind), gguf.GGUFWriter(tmp_path / "model.gguf", architecture)
    config, q8_0 = reference.config, gguf.GGMLQuantizationType.Q8_0
    writer.add_block_count(2)
    writer.add_context_length(128)
    writer.add_embedding_length(64)
    writer.add_feed_forward_length(128)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if "num_local_experts" in KINDS[kind]:
        writer.add_expert_count(4)
        writer.add_expert_used_count(2)
    if kind == "qwen3_moe":
        writer.add_expert_feed_forward_length(32)
    if kind == "llama":
        factors = torch.linspace(1, 8, 8)
        writer.add_tensor("rope_freqs.weight", factors.numpy())
        reference.model.rotary_emb.inv_freq /= factors
    if kind == "mixtral":
        writer.add_float32("llama.rope.scale_linear", 4.0)
        reference.model.rotary_emb.inv_freq /= 4
    writer.add_eos_token_id(5)
    writer.add_eot_token_id(7)
    family = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, tensors = gguf.get_tensor_name_map(family, 2), {}
    for key, values in reference.named_parameters():
        if key.endswith("gate_up_proj"):
            tensors |= {
                key.replace("gate_up", part) + ".weight": half
                for part, half in zip(("gate", "up"), values.chunk(2, 1), strict=True)
            }
        else:
            tensors[key + ".weight" * (values.dim() == 3)] = values
    for key, values in tensors.items():
        name = names.get_name(key, (".weight", ".bias"))
        if values.dim() == 1:
            writer.add_tensor(name, values.numpy())
            continue
        blocks = gguf.quantize(values.numpy(), q8_0)
        values.copy_(torch.from_numpy(gguf.dequantize(blocks, q8_0)))
        if architecture == "llama" and name.endswith(("attn_q.weight", "attn_k.weight")):
            blocks = blocks.reshape(-1, 2, 8, blocks.shape[1]).swapaxes(1, 2).reshape(blocks.shape)
        writer.add_tensor(name, blocks, raw_dtype=q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    model = qgemm.torch.from_pretrained(tmp_path / "model.gguf", precision="f32")
    assert_same_logits(model, reference)
    assert model.generation_config.eos_token_id == [5, 7]


@pytest.mark.parametrize(
    "key", ["model.norm.weight", "model.layers.1.block_sparse_moe.experts.3.w2.weight"]
)
def test_a_missing_tensor_is_an_error(tmp_path, key):
    random_model("mixtral").save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    save_file({name: tensors[name].clone() for name in tensors if name != key}, tmp_path / "less")
    assert key in tensors
    (tmp_path / "less").replace(tmp_path / "model.safetensors")
    with pytest.raises(
        ValueError, match=r"lacks 1 tensors, such as model.norm|\[3, 64, 128\].*\[4, 64, 128\]"
    ):
        qgemm.torch.from_pretrained(tmp_path)


def small(kind, **settings):
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(kind, **sizes, initializer_range=0.1, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


@pytest.mark.parametrize("kind", ["bloom", "falcon"])
def test_a_model_with_attention_of_its_own_stays_causal(tmp_path, kind):
    reference = small(kind)
    reference.save_pretrained(tmp_path)
    model = qgemm.torch.from_pretrained(tmp_path)
    assert_same_logits(model, reference)
    assert all(values.dim() == 1 for values in model.parameters())


def test_awqs_activation_scales_are_applied_and_strangers_are_named(tmp_path):
    reference = small("starcoder2", intermediate_size=128, num_key_value_heads=2)
    reference.save_pretrained(tmp_path)
    tensors = {
        key: values.clone() for key, values in load_file(tmp_path / "model.safetensors").items()
    }
    tensors["model.layers.1.mlp.act.scales"] = scales = torch.linspace(0.5, 4, 128)
    tensors["model.layers.1.mlp.c_proj.weight"] *= scales
    save_file(tensors | {"model.stranger": torch.ones(3)}, tmp_path / "model.safetensors")
    with pytest.warns(UserWarning, match="1 tensors, such as model.stranger"):
        assert_same_logits(qgemm.torch.from_pretrained(tmp_path), reference)


def test_transformers_methods_work_or_refuse(tmp_path):
    small(
        "qwen2", intermediate_size=128, num_key_value_heads=2, tie_word_embeddings=True
    ).bfloat16().save_pretrained(tmp_path)
    model = qgemm.torch.from_pretrained(tmp_path)
    assert model.dtype == torch.bfloat16
    model.tie_weights()
    with pytest.raises(RuntimeError, match="state_dict"):
        model.save_pretrained(tmp_path / "again")


@pytest.mark.skipif(
    "QGEMM_CHECKPOINT" not in os.environ, reason="needs make_checkpoint.py's folder"
)
def test_a_real_checkpoint_answers_with_transformers_logits():
    pytest.importorskip("compressed_tensors")
    path = os.environ["QGEMM_CHECKPOINT"]
    chat = qgemm.torch.from_pretrained(path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt"
    )
    ids = chat.generate(**prompt, max_new_tokens=20)
    assert "Paris" in tokenizer.decode(ids[0])
    dequantized = transformers.CompressedTensorsConfig(run_compressed=False)
    reference = transformers.AutoModelForCausalLM.from_pretrained(
        path, dtype=torch.float32, quantization_config=dequantized
    )
    model = qgemm.torch.from_pretrained(path, dtype=torch.float32, precision="f32")
    actual, expected = model(ids).logits, reference(ids).logits
    print(f"logits differ by {(actual - expected).norm() / expected.norm():.1e}")
    assert (actual - expected).norm() < 0.01 * expected.norm()
