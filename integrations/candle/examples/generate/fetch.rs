//! The model to use when none is named: fetched from Hugging Face, and quantized into a GGUF file.

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};
use hf_hub::api::sync::ApiBuilder;
use serde_json::Value as Json;

const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FILE: &str = "SmolLM2-135M-Instruct-Q4_0.gguf";

/// GGUF's name for each matrix or norm of a layer, and Hugging Face's.
const PARTS: [(&str, &str); 9] = [
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

pub fn default_model() -> Result<PathBuf> {
    let folder = cache_folder()
        .context("there is no home folder: set QGEMM_CACHE, or give --model")?
        .join("candle");
    let path = folder.join(FILE);
    if !path.exists() {
        eprintln!("Fetching {REPOSITORY} (270 MB), once.");
        let repository =
            ApiBuilder::from_env().with_progress(true).build()?.model(REPOSITORY.into());
        let get = |name| {
            repository.get(name).with_context(|| format!("cannot fetch {name} of {REPOSITORY}"))
        };
        let json = |name| anyhow::Ok(serde_json::from_slice::<Json>(&std::fs::read(get(name)?)?)?);
        let (config, tokenizer) = (json("config.json")?, json("tokenizer.json")?);
        let weights = candle_core::safetensors::load(get("model.safetensors")?, &Device::Cpu)?;
        eprintln!("Quantizing it into {}.", path.display());
        let mut metadata = hyperparameters(&config)?;
        metadata.extend(vocabulary(&tokenizer).context("tokenizer.json is not as expected")?);
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        write(&path, &metadata, &quantize(&weights, &config)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}

fn cache_folder() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches =
        || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    variable("QGEMM_CACHE").or_else(|| Some(caches()?.join("qgemm")))
}

fn number(config: &Json, key: &str) -> Result<f64> {
    config[key].as_f64().with_context(|| format!("config.json has no {key}"))
}

fn hyperparameters(config: &Json) -> Result<Vec<(&'static str, Value)>> {
    let count = |key| number(config, key).map(|value| Value::U32(value as u32));
    let float = |key| number(config, key).map(|value| Value::F32(value as f32));
    Ok(vec![
        ("general.architecture", Value::String("llama".into())),
        ("llama.block_count", count("num_hidden_layers")?),
        ("llama.context_length", count("max_position_embeddings")?),
        ("llama.embedding_length", count("hidden_size")?),
        ("llama.feed_forward_length", count("intermediate_size")?),
        ("llama.attention.head_count", count("num_attention_heads")?),
        ("llama.attention.head_count_kv", count("num_key_value_heads")?),
        ("llama.attention.layer_norm_rms_epsilon", float("rms_norm_eps")?),
        ("llama.rope.freq_base", float("rope_theta")?),
        ("tokenizer.ggml.eos_token_id", count("eos_token_id")?),
    ])
}

fn vocabulary(tokenizer: &Json) -> Option<[(&'static str, Value); 5]> {
    const NORMAL: i32 = 1;
    const CONTROL: i32 = 3;
    let mut tokens: Vec<_> = tokenizer["model"]["vocab"].as_object()?.iter().collect();
    tokens.sort_by_key(|(_, id)| id.as_u64());
    let added = tokenizer["added_tokens"].as_array()?;
    let kind = |id| {
        if added.iter().any(|token| token["id"] == id && token["special"] == true) {
            CONTROL
        } else {
            NORMAL
        }
    };
    let merge = |merge: &Json| match merge {
        Json::Array(pair) => {
            Some(format!("{} {}", pair.first()?.as_str()?, pair.get(1)?.as_str()?))
        }
        text => text.as_str().map(String::from),
    };
    let merges = tokenizer["model"]["merges"]
        .as_array()?
        .iter()
        .map(|entry| merge(entry).map(Value::String));
    Some([
        ("tokenizer.ggml.model", Value::String("gpt2".into())),
        ("tokenizer.ggml.pre", Value::String("smollm".into())),
        (
            "tokenizer.ggml.tokens",
            Value::Array(tokens.iter().map(|&(token, _)| Value::String(token.clone())).collect()),
        ),
        (
            "tokenizer.ggml.token_type",
            Value::Array((0..tokens.len()).map(|id| Value::I32(kind(id))).collect()),
        ),
        ("tokenizer.ggml.merges", Value::Array(merges.collect::<Option<_>>()?)),
    ])
}

/// Q4_0, except that the embedding, which is the output matrix too, gets Q8_0.
fn quantize(weights: &HashMap<String, Tensor>, config: &Json) -> Result<Vec<(String, QTensor)>> {
    let head = (number(config, "hidden_size")? / number(config, "num_attention_heads")?) as usize;
    let mut names =
        vec![("token_embd".into(), "embed_tokens".into()), ("output_norm".into(), "norm".into())];
    for layer in 0..number(config, "num_hidden_layers")? as usize {
        names.extend(PARTS.map(|(ours, theirs)| {
            (format!("blk.{layer}.{ours}"), format!("layers.{layer}.{theirs}"))
        }));
    }
    let convert = |(name, source): (String, String)| {
        let source = format!("model.{source}.weight");
        let mut tensor = weights
            .get(&source)
            .with_context(|| format!("the model has no {source}"))?
            .to_dtype(DType::F32)?;
        if name.ends_with("attn_q") || name.ends_with("attn_k") {
            // Hugging Face rotates row i of a head with row i + half; GGUF has them side by side.
            let (n, k) = tensor.dims2()?;
            tensor = tensor.reshape(((), 2, head / 2, k))?.transpose(1, 2)?.reshape((n, k))?;
        }
        let stored = match *tensor.dims() {
            [_, _] if name == "token_embd" => QTensor::quantize(&tensor, GgmlDType::Q8_0),
            [n, k] => {
                let values = tensor.flatten_all()?.to_vec1::<f32>()?;
                let blocks: Vec<u8> = values.as_chunks().0.iter().flat_map(q4_0_block).collect();
                qtensor_from_ggml(GgmlDType::Q4_0, &blocks, vec![n, k], &Device::Cpu)
            }
            _ => QTensor::quantize(&tensor, GgmlDType::F32),
        };
        Ok((name + ".weight", stored?))
    };
    names.into_iter().map(convert).collect()
}

/// The usual quantizer gives the largest value the code −8. This one tries the scales around that
/// and keeps the one with the least error.
fn q4_0_block(values: &[f32; 32]) -> [u8; 18] {
    let largest = values.iter().fold(0.0, |a: f32, &b| if b.abs() > a.abs() { b } else { a });
    let candidates = (-9..=9).map(|step| {
        let inverse = (0.1 * step as f32 - 8.0) / largest;
        let codes = values.map(|value| (value * inverse).round_ties_even().clamp(-8.0, 7.0) as i8);
        // Least squares, in which large weights count for more.
        let (mut product, mut square) = (0.0, f32::MIN_POSITIVE);
        for (value, code) in values.iter().zip(codes.map(f32::from)) {
            product += value * value * value * code;
            square += value * value * code * code;
        }
        (product * (product / square), product / square, codes)
    });
    let (_, scale, codes) = candidates.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
    let (scale, nibble) =
        (qgemm::f16::from_f32(scale).to_le_bytes(), |at: usize| (codes[at] + 8) as u8);
    std::array::from_fn(|at| if at < 2 { scale[at] } else { nibble(at - 2) | nibble(at + 14) << 4 })
}

/// The file appears whole or not at all.
pub fn write(path: &Path, metadata: &[(&str, Value)], tensors: &[(String, QTensor)]) -> Result<()> {
    let file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (*key, value)).collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let mut buffer = BufWriter::new(file.as_file());
    gguf_file::write(&mut buffer, &metadata, &tensors)?;
    buffer.flush()?;
    drop(buffer);
    file.persist(path)?;
    Ok(())
}
