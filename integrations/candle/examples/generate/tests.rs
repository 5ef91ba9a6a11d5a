//! The program on a small model of random weights, and, if asked, on SmolLM2.

use std::path::{Path, PathBuf};

use candle_core::quantized::gguf_file::Value;
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use clap::Parser;
use tempfile::TempDir;

use crate::compare::{self, Distance};
use crate::file::ModelFile;
use crate::linear::Kernels;
use crate::llama::Llama;
use crate::{Cli, fetch, one_line, run, tokenizer};

/// In the order of their scores, after the bytes of `é`.
const PIECES: [&str; 10] = ["<s>", "<0xC3>", "<0xA9>", "bc", "ab", "▁a", "▁", "a", "b", "c"];

struct Sample {
    metadata: Vec<(&'static str, Value)>,
    tensors: Vec<(String, QTensor)>,
    folder: TempDir,
}

impl Sample {
    fn new() -> Self {
        let counts = [
            ("llama.block_count", 2),
            ("llama.context_length", 100),
            ("llama.embedding_length", 64),
            ("llama.feed_forward_length", 96),
            ("llama.attention.head_count", 4),
            ("llama.attention.head_count_kv", 2),
            ("tokenizer.ggml.bos_token_id", 0),
        ];
        let mut metadata = Vec::from(counts.map(|(key, count)| (key, Value::U32(count))));
        metadata.extend([
            ("general.architecture", Value::String("llama".into())),
            ("tokenizer.ggml.model", Value::String("llama".into())),
            (
                "tokenizer.ggml.tokens",
                Value::Array(PIECES.map(|piece| Value::String(piece.into())).into()),
            ),
            (
                "tokenizer.ggml.scores",
                Value::Array((0..10).map(|rank| Value::F32(-rank as f32)).collect()),
            ),
        ]);
        let mut shapes =
            vec![("token_embd".into(), vec![10, 64]), ("output_norm".into(), vec![64])];
        for layer in 0..2 {
            let matrices = [
                ("attn_q", 64),
                ("attn_k", 32),
                ("attn_v", 32),
                ("attn_output", 64),
                ("ffn_gate", 96),
                ("ffn_up", 96),
            ];
            let others =
                [("ffn_down", vec![64, 96]), ("attn_norm", vec![64]), ("ffn_norm", vec![64])];
            let parts = matrices.map(|(part, n)| (part, vec![n, 64])).into_iter().chain(others);
            shapes.extend(parts.map(|(part, dims)| (format!("blk.{layer}.{part}"), dims)));
        }
        let mut rng = fastrand::Rng::with_seed(0);
        let tensors = shapes.into_iter().map(|(name, dims): (String, Vec<usize>)| {
            let (centre, format) =
                if dims.len() == 1 { (1.0, GgmlDType::F32) } else { (0.0, GgmlDType::Q4_0) };
            let values =
                (0..dims.iter().product()).map(|_| centre + 0.4 * (rng.f32() - 0.5)).collect();
            (
                name + ".weight",
                QTensor::quantize(&Tensor::from_vec(values, dims, &Device::Cpu).unwrap(), format)
                    .unwrap(),
            )
        });
        Self { metadata, tensors: tensors.collect(), folder: TempDir::new().unwrap() }
    }

    fn with(mut self, key: &'static str, value: Value) -> Self {
        self.metadata.retain(|(other, _)| *other != key);
        self.metadata.push((key, value));
        self
    }

    fn write(&self) -> PathBuf {
        let path = self.folder.path().join("model.gguf");
        fetch::write(&path, &self.metadata, &self.tensors).unwrap();
        path
    }
}

/// What the program prints, or the line that it fails with.
fn output(model: &Path, arguments: &[&str]) -> Result<String, String> {
    let cli =
        Cli::parse_from(["generate", "--model", model.to_str().unwrap()].iter().chain(arguments));
    let mut out = Vec::new();
    run(&cli, &mut out, &mut std::io::sink()).map_err(|error| one_line(&error))?;
    Ok(String::from_utf8(out).unwrap())
}

fn models(path: &Path) -> [Llama; 3] {
    let mut file = ModelFile::open(path).unwrap();
    [Kernels::Qgemm, Kernels::Stock, Kernels::Exact]
        .map(|kernels| Llama::load(&mut file, kernels).unwrap())
}

fn random_tokens(count: usize) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..count).map(|_| rng.u32(..10)).collect()
}

#[test]
fn logits_agree_with_candles() {
    let (scores, distances) =
        compare::score(models(&Sample::new().write()), &random_tokens(250)).unwrap();
    assert_eq!(scores.map(|score| score.tokens), [249; 3]);
    for distance in distances.map(Distance::relative) {
        assert!(distance > 0.0 && distance < 0.03, "{distance}");
    }
}

#[test]
fn a_batch_gives_the_logits_of_one_token_at_a_time() {
    let ([_, _, mut model], tokens) = (models(&Sample::new().write()), random_tokens(90));
    let [batched, alone] = [80, 1].map(|size| {
        model.forget();
        let logits: Vec<_> =
            tokens.chunks(size).map(|batch| model.forward(batch, batch.len()).unwrap()).collect();
        Tensor::cat(&logits, 0).unwrap()
    });
    let mut distance = Distance::default();
    distance.add(&batched, &alone).unwrap();
    assert!(distance.relative() < 1e-4, "{}", distance.relative());
}

#[test]
fn sentence_piece_joins_by_score_and_falls_back_to_bytes() {
    let tokenizer =
        tokenizer::take_from(&mut ModelFile::open(&Sample::new().write()).unwrap()).unwrap();
    let tokens = tokenizer.encode("abc ab é").unwrap();
    let pieces: Vec<&str> = tokens.iter().map(|&token| PIECES[token as usize]).collect();
    assert_eq!(pieces, ["<s>", "▁a", "bc", "▁", "ab", "▁", "<0xC3>", "<0xA9>"]);
    let mut text = Vec::new();
    assert!(tokens[1..].iter().copied().map(tokenizer.stream(&mut text)).all(Result::unwrap));
    assert_eq!(text, " abc ab é".as_bytes());
}

#[test]
fn generation_is_repeatable_and_stops_when_the_context_is_full() {
    let sample = Sample::new();
    let path = sample.write();
    let sampled = |seed| {
        output(&path, &["--prompt", "ab", "-n", "999", "--temperature", "5", "--seed", seed])
            .unwrap()
    };
    assert!(sampled("1") == sampled("1") && sampled("1") != sampled("2"));
    assert!(sampled("1").starts_with("ab") && (50..700).contains(&sampled("1").len()));
    assert_eq!(output(&path, &["--prompt", "ab", "-n", "0"]).unwrap(), "ab\n");
    assert!(
        output(&path, &["--prompt", &"c".repeat(100)]).unwrap_err().contains("the model takes 100")
    );
}

#[test]
fn what_is_not_supported_is_named() {
    let text = |text: &str| Value::String(text.into());
    for (key, value, expected) in [
        (
            "general.architecture",
            text("mamba\n2"),
            r#"the architecture "mamba\n2" is not supported"#,
        ),
        ("tokenizer.ggml.model", text("t5"), r#"the tokenizer "t5" is not supported"#),
        ("llama.rope.scaling.type", text("yarn"), r#"the RoPE scaling "yarn" is not supported"#),
        ("llama.expert_count", Value::U32(8), "mixtures of experts are not supported"),
        ("llama.block_count", Value::U32(3), "it has no tensor blk.2."),
        ("llama.block_count", Value::U32(1), "more than its 1 blocks"),
        ("llama.attention.head_count", Value::U32(0), "missing or out of range"),
        ("llama.attention.head_count_kv", Value::U32(0), "cannot share 0"),
        (
            "llama.feed_forward_length",
            Value::U32(128),
            "has the shape [96, 64], but needs [128, 64]",
        ),
    ] {
        let message = output(&Sample::new().with(key, value).write(), &[]).unwrap_err();
        assert!(message.contains("model.gguf: ") && message.contains(expected), "{message}");
    }
}

#[test]
fn a_damaged_file_is_an_error_and_never_a_panic() {
    let sample = Sample::new();
    let (path, mut rng) = (sample.write(), fastrand::Rng::with_seed(0));
    let whole = std::fs::read(&path).unwrap();
    let header = ModelFile::open(&path).unwrap().content.tensor_data_offset as usize;
    for length in [0, 3, 30, header - 40, header, whole.len() - 100] {
        std::fs::write(&path, &whole[..length]).unwrap();
        assert!(output(&path, &[]).unwrap_err().contains("model.gguf: "), "{length}");
    }
    let refusals = (0..1000).filter(|_| {
        let mut bytes = whole.clone();
        bytes[rng.usize(..header)] = rng.u8(..);
        std::fs::write(&path, bytes).unwrap();
        output(&path, &["--prompt", "ab", "-n", "2"]).is_err()
    });
    assert!(refusals.count() > 500);
}

#[test]
#[ignore = "it fetches SmolLM2, and needs the files of tools/scripts/make_models.py"]
fn smollm2_knows_paris_and_agrees_with_candle() {
    let fetched = fetch::default_model().unwrap();
    let made =
        |format| fetched.with_file_name(format!("../models/SmolLM2-135M-Instruct-{format}.gguf"));
    let text = include_str!("../../../../LICENSE-APACHE");
    for path in [fetched.clone(), made("Q8_0"), made("Q4_K_M")] {
        assert_eq!(output(&path, &["-n", "1"]).unwrap(), "The capital of France is Paris\n");
        let tokens = tokenizer::take_from(&mut ModelFile::open(&path).unwrap())
            .unwrap()
            .encode(text)
            .unwrap();
        let (_, [to_candle, ..]) = compare::score(models(&path), &tokens[..257]).unwrap();
        assert!(to_candle.relative() < 0.1, "{path:?}: {}", to_candle.relative());
    }
}
