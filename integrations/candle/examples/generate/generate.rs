//! The loop that generates tokens.

use std::fmt;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::llama::Llama;

/// The most tokens of a prompt that go through the model at once.
pub const BATCH: usize = 512;

/// The time in the model, without sampling and printing.
#[derive(Clone, Copy, Default)]
pub struct Speed {
    pub tokens: usize,
    pub seconds: f64,
    pub in_products: f64,
}

pub struct Sampler {
    temperature: f32,
    rng: fastrand::Rng,
}

/// Gives `emit` up to `most` tokens, until it returns false or the context is full. Returns the
/// speeds of prefill and of decoding.
pub fn run(
    model: &mut Llama,
    prompt: &[u32],
    most: usize,
    mut sampler: Sampler,
    mut emit: impl FnMut(u32) -> Result<bool>,
) -> Result<[Speed; 2]> {
    ensure!(!prompt.is_empty(), "the prompt is empty");
    ensure!(
        prompt.len() <= model.context,
        "the prompt has {} tokens, but the model takes {}",
        prompt.len(),
        model.context
    );
    let ([mut prefill, mut decode], mut logits) = ([Speed::default(); 2], Vec::new());
    model.forget();
    for batch in prompt.chunks(BATCH) {
        logits = prefill.step(model, batch)?;
    }
    for left in (0..most).rev() {
        let token = sampler.pick(&logits)?;
        if !emit(token)? || left == 0 || model.position() == model.context {
            break;
        }
        logits = decode.step(model, &[token])?;
    }
    Ok([prefill, decode])
}

impl Speed {
    fn step(&mut self, model: &mut Llama, tokens: &[u32]) -> Result<Vec<f32>> {
        let start = Instant::now();
        model.products.seconds = 0.0;
        let logits = model.forward(tokens, 1)?;
        self.tokens += tokens.len();
        self.seconds += start.elapsed().as_secs_f64();
        self.in_products += model.products.seconds;
        Ok(logits.flatten_all()?.to_vec1()?)
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rate, share) =
            (self.tokens as f64 / self.seconds, 100.0 * self.in_products / self.seconds);
        write!(
            f,
            "{} tokens at {rate:.1} a second, {share:.0}% of it in matrix products",
            self.tokens
        )
    }
}

impl Sampler {
    pub fn new(temperature: f32, seed: u64) -> Self {
        Self { temperature, rng: fastrand::Rng::with_seed(seed) }
    }

    /// The largest logit, after Gumbel noise has been added to each, is a sample of their softmax.
    fn pick(&mut self, logits: &[f32]) -> Result<u32> {
        ensure!(
            logits.iter().all(|logit| logit.is_finite()),
            "the model gave logits that are not finite"
        );
        let noisy = logits.iter().map(|&logit| match self.temperature {
            0.0 => f64::from(logit),
            temperature => f64::from(logit) - f64::from(temperature) * (-self.rng.f64().ln()).ln(),
        });
        Ok((0..).zip(noisy).max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(token, _)| token))
    }
}
