//! qgemm beside candle's own kernels, in one process.

use std::io::Write;

use anyhow::Result;
use candle_core::{DType, Tensor};

use crate::generate::{self, BATCH, Sampler, Speed};
use crate::llama::Llama;
use crate::perplexity::{self, Score};

/// The machine's speed drifts, so the two take turns and each reports its medians.
const ROUNDS: usize = 9;

/// Times a prefill of the prompt, repeated to fill a batch, and decoding after the prompt itself.
pub fn speed(
    mut models: [Llama; 2],
    prompt: &[u32],
    tokens: usize,
    out: &mut dyn Write,
) -> Result<()> {
    let long: Vec<u32> =
        prompt.iter().copied().cycle().take(BATCH.min(models[0].context)).collect();
    let mut samples = [[const { Vec::new() }; 2], [const { Vec::new() }; 2]];
    for _ in 0..ROUNDS {
        for (index, model) in models.iter_mut().enumerate() {
            let mut run = |prompt, most| {
                generate::run(model, prompt, most, Sampler::new(0.0, 0), |_| Ok(true))
            };
            samples[0][index].push(run(&long, 0)?[0]);
            samples[1][index].push(run(prompt, tokens.saturating_add(1))?[1]);
        }
    }
    writeln!(
        out,
        "| Phase | In products: qgemm | candle | Ratio | Tokens a second: qgemm | candle | Not in qgemm |"
    )?;
    writeln!(out, "|---|--:|--:|--:|--:|--:|--:|")?;
    for (phase, samples) in ["Prefill", "Decode"].into_iter().zip(samples) {
        let count = samples[0][0].tokens;
        let medians = |of: fn(&Speed) -> f64| {
            samples.each_ref().map(|all| median(all.iter().map(of).collect()))
        };
        let ([ours, theirs], whole) =
            (medians(|speed| speed.in_products * 1e3), medians(|speed| speed.seconds * 1e3));
        let [our_rate, their_rate] = whole.map(|milliseconds| count as f64 * 1e3 / milliseconds);
        let (ratio, rest) = (theirs / ours, 100.0 - 100.0 * ours / whole[0]);
        if count > 0 {
            writeln!(
                out,
                "| {phase}, {count} | {ours:.0} ms | {theirs:.0} ms | {ratio:.2}× | {our_rate:.0} | {their_rate:.0} | {rest:.0}% |"
            )?;
        }
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// How far two models' logits are apart.
#[derive(Clone, Copy, Default)]
pub struct Distance {
    /// The sums of the squares of the differences, and of the second's logits.
    squares: [f64; 2],
    /// Positions where the likeliest token is the same, and all of them.
    positions: [f64; 2],
}

impl Distance {
    pub fn add(&mut self, a: &Tensor, b: &Tensor) -> Result<()> {
        let sum = |rows: Tensor| rows.to_dtype(DType::F64)?.sum_all()?.to_scalar::<f64>();
        // A constant added to a row changes no probability.
        let centred = |logits: &Tensor| logits.broadcast_sub(&logits.mean_keepdim(1)?);
        for (total, logits) in self.squares.iter_mut().zip([&(a - b)?, b]) {
            *total += sum(centred(logits)?.sqr()?.sum(1)?)?;
        }
        self.positions[0] += sum(a.argmax(1)?.eq(&b.argmax(1)?)?)?;
        self.positions[1] += a.dim(0)? as f64;
        Ok(())
    }

    /// The root mean square of the difference, over that of the logits.
    pub fn relative(self) -> f64 {
        (self.squares[0] / self.squares[1]).sqrt()
    }

    pub fn agreement(self) -> f64 {
        self.positions[0] / self.positions[1]
    }
}

/// The scores of qgemm, candle and exact arithmetic, and the distances from qgemm to candle, from
/// qgemm to exact, and from candle to exact.
pub fn score(mut models: [Llama; 3], tokens: &[u32]) -> Result<([Score; 3], [Distance; 3])> {
    let (mut scores, mut distances): ([Score; 3], [Distance; 3]) = Default::default();
    for window in perplexity::windows(&models[0], tokens)? {
        let logits =
            scores.iter_mut().zip(&mut models).map(|(score, model)| score.add(model, window));
        let logits = logits.collect::<Result<Vec<_>>>()?;
        for (distance, [a, b]) in distances.iter_mut().zip([[0, 1], [0, 2], [1, 2]]) {
            distance.add(&logits[a], &logits[b])?;
        }
    }
    Ok((scores, distances))
}

pub fn logits(
    [ours, stock]: [Llama; 2],
    exact: Llama,
    tokens: &[u32],
    out: &mut dyn Write,
) -> Result<()> {
    let (scores, distances) = score([ours, stock, exact], tokens)?;
    let exact = scores[2].perplexity();
    writeln!(out, "Exact perplexity over {} tokens: {exact:.4}", scores[2].tokens)?;
    for (name, score) in ["qgemm", "candle"].iter().zip(&scores) {
        writeln!(
            out,
            "{name}: {:.4} ({:+.2}%)",
            score.perplexity(),
            100.0 * (score.perplexity() / exact - 1.0)
        )?;
    }
    for (name, distance) in
        ["qgemm and candle", "qgemm and exact", "candle and exact"].iter().zip(distances)
    {
        let [relative, agreement] =
            [distance.relative(), distance.agreement()].map(|share| 100.0 * share);
        writeln!(
            out,
            "Logits of {name}: {relative:.2}% apart, with the same likeliest token at {agreement:.1}%"
        )?;
    }
    Ok(())
}
