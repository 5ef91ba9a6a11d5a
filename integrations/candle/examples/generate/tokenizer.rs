//! The tokenizer that a GGUF file describes.

use std::collections::HashSet;
use std::io::Write;

use anyhow::{Context, Error, Result, bail, ensure};
use candle_core::quantized::gguf_file::Value;
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use tokenizers::decoders::{self, byte_fallback::ByteFallback, fuse::Fuse};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::normalizers::{self, Prepend, Replace};
use tokenizers::pre_tokenizers::{self, byte_level::ByteLevel, digits::Digits};

use crate::file::ModelFile;

const PRE: &str = "tokenizer.ggml.pre";

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// What every text starts with.
    start: Option<u32>,
    ends: Vec<u32>,
}

/// Builds the tokenizer, and frees the metadata that it came from.
pub fn take_from(file: &mut ModelFile) -> Result<Tokenizer> {
    let id = |name: &str| {
        file.count(&format!("tokenizer.ggml.{name}_token_id")).map(|id| id.map(|id| id as u32))
    };
    let (start, ends) = (id("bos")?, id("eos")?.into_iter().chain(id("eot")?).collect());
    let asks_for_start =
        file.value("tokenizer.ggml.add_bos_token").ok().and_then(|value| value.to_bool().ok());
    let (inner, usually_has_start) = match file.text("tokenizer.ggml.model")? {
        "gpt2" => (byte_level(file)?, file.text(PRE).is_ok_and(|pre| pre == "llama3")),
        "llama" => (sentence_piece(file)?, true),
        other => bail!("the tokenizer {other:?} is not supported"),
    };
    file.content.metadata.retain(|key, _| !key.starts_with("tokenizer."));
    Ok(Tokenizer {
        inner,
        start: start.filter(|_| asks_for_start.unwrap_or(usually_has_start)),
        ends,
    })
}

/// candle builds these, but takes any way to split words that it does not know for GPT-2's.
fn byte_level(file: &mut ModelFile) -> Result<tokenizers::Tokenizer> {
    let pre = file.text(PRE).unwrap_or("gpt-2").to_owned();
    if let "llama3" | "llama-v3" | "llama-bpe" = &*pre {
        file.content.metadata.insert(PRE.into(), Value::String("llama3".into()));
        file.content.metadata.insert("tokenizer.ggml.ignore_merges".into(), Value::Bool(true));
    }
    let mut tokenizer =
        tokenizers::Tokenizer::from_gguf(&file.content).context("its tokenizer is damaged")?;
    let words = ByteLevel::new(false, true, true);
    match &*pre {
        "llama3" | "llama-v3" | "llama-bpe" | "smaug-bpe" | "qwen2" => {}
        "gpt-2" => _ = tokenizer.with_pre_tokenizer(Some(words)),
        "smollm" => {
            let steps = vec![Digits::new(true).into(), words.into()];
            tokenizer.with_pre_tokenizer(Some(pre_tokenizers::sequence::Sequence::new(steps)));
        }
        other => bail!("the pre-tokenizer {other:?} is not supported"),
    }
    Ok(tokenizer)
}

/// SentencePiece keeps joining the two neighbours that make the piece with the highest score. That
/// is BPE, with a merge for each way to make each piece.
fn sentence_piece(file: &ModelFile) -> Result<tokenizers::Tokenizer> {
    let list = |key| file.value(key)?.to_vec().ok().with_context(|| format!("{key} is not a list"));
    let pieces = list("tokenizer.ggml.tokens")?
        .iter()
        .map(Value::to_string)
        .collect::<Result<Vec<_>, _>>()?;
    let scores =
        list("tokenizer.ggml.scores")?.iter().map(Value::to_f32).collect::<Result<Vec<_>, _>>()?;
    ensure!(
        scores.len() == pieces.len(),
        "it has {} scores for {} tokens",
        scores.len(),
        pieces.len()
    );
    let known: HashSet<&str> = pieces.iter().map(|piece| piece.as_str()).collect();
    let mut ranked: Vec<_> = pieces.iter().zip(scores).collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let merges = (ranked.iter())
        .flat_map(|(piece, _)| piece.char_indices().skip(1).map(|(at, _)| piece.split_at(at)))
        .filter(|(left, right)| known.contains(left) && known.contains(right))
        .map(|(left, right)| (left.to_owned(), right.to_owned()));
    let vocabulary: Vocab = pieces.iter().map(|&piece| piece.clone()).zip(0..).collect();
    let model = BPE::builder().vocab_and_merges(vocabulary, merges.collect()).byte_fallback(true);

    let mut tokenizer = tokenizers::Tokenizer::new(model.build().map_err(Error::msg)?);
    let replace = |from, to| Replace::new(from, to).map_err(Error::msg);
    let spaces = vec![Prepend::new("▁".into()).into(), replace(" ", "▁")?.into()];
    tokenizer.with_normalizer(Some(normalizers::Sequence::new(spaces))).map_err(Error::msg)?;
    let back = vec![replace("▁", " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
    tokenizer.with_decoder(Some(decoders::sequence::Sequence::new(back)));
    Ok(tokenizer)
}

impl Tokenizer {
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.inner.encode(text, false).map_err(Error::msg)?;
        Ok(self.start.iter().chain(encoding.get_ids()).copied().collect())
    }

    /// Returns what writes each token to `out` as soon as it completes a character. That returns
    /// false at the end of the text.
    pub fn stream<'a>(&'a self, out: &'a mut dyn Write) -> impl FnMut(u32) -> Result<bool> + 'a {
        let mut decoder = self.inner.decode_stream(true);
        move |token| {
            if self.ends.contains(&token) {
                return Ok(false);
            }
            // A stray byte spoils the characters before it, which have been written already.
            let text = decoder.step(token).unwrap_or_else(|_| {
                decoder = self.inner.decode_stream(true);
                Some(char::REPLACEMENT_CHARACTER.into())
            });
            write!(out, "{}", text.unwrap_or_default())?;
            out.flush()?;
            Ok(true)
        }
    }
}
