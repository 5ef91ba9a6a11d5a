//! Scoring a text.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use candle_nn::ops::log_softmax;

use crate::generate::BATCH;
use crate::llama::Llama;

#[derive(Default)]
pub struct Score {
    pub tokens: usize,
    surprise: f64,
}

pub fn of(model: &mut Llama, tokens: &[u32]) -> Result<Score> {
    let mut score = Score::default();
    for window in windows(model, tokens)? {
        score.add(model, window)?;
    }
    Ok(score)
}

/// Runs of up to 513 tokens, each of which starts with the last of the one before. So every token
/// but the first is predicted once, from those before it in its window.
pub fn windows<'a>(
    model: &Llama,
    tokens: &'a [u32],
) -> Result<impl Iterator<Item = &'a [u32]> + use<'a>> {
    ensure!(tokens.len() > 1, "the text has fewer than two tokens");
    let length = BATCH.min(model.context);
    Ok((0..tokens.len() - 1)
        .step_by(length)
        .map(move |start| &tokens[start..tokens.len().min(start + length + 1)]))
}

impl Score {
    /// Scores a window, and returns its logits.
    pub fn add(&mut self, model: &mut Llama, window: &[u32]) -> Result<Tensor> {
        let count = window.len() - 1;
        model.forget();
        let logits = model.forward(&window[..count], count)?;
        let next = Tensor::from_slice(&window[1..], (count, 1), logits.device())?;
        let chances: Vec<f32> =
            log_softmax(&logits, 1)?.gather(&next, 1)?.flatten_all()?.to_vec1()?;
        self.surprise -= chances.into_iter().map(f64::from).sum::<f64>();
        self.tokens += count;
        ensure!(self.surprise.is_finite(), "the model gave logits that are not finite");
        Ok(logits)
    }

    pub fn perplexity(&self) -> f64 {
        (self.surprise / self.tokens as f64).exp()
    }
}
