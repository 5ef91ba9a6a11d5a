//! A transformer's feed-forward layer on Q4_0 weights: `cargo run --release --example feed_forward`.

use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions, Nonlinearity, PackedWeights, Result};

const HIDDEN: usize = 576;
const INNER: usize = 1536;

/// An engine would take these bytes from a GGUF file instead.
fn made_up_weights(n: usize, k: usize, phase: f32) -> Result<PackedWeights> {
    let values: Vec<f32> = (0..n * k).map(|i| (i as f32 * 0.37 + phase).sin() * 0.05).collect();
    let blocks = Format::Q4_0.quantize(MatRef::new(&values, n, k)?)?;
    PackedWeights::from_blocks(Format::Q4_0, &blocks, n, k)
}

fn main() -> Result<()> {
    // Once, when the model is loaded.
    let gate = made_up_weights(INNER, HIDDEN, 0.0)?;
    let up = made_up_weights(INNER, HIDDEN, 1.0)?;
    let down = made_up_weights(HIDDEN, INNER, 2.0)?;
    let gemm = Gemm::builder().build()?;

    // A prompt, then one new token.
    for tokens in [128, 1] {
        let x: Vec<f32> = (0..tokens * HIDDEN).map(|i| (i as f32 * 0.11).cos()).collect();
        let x = MatRef::new(&x, tokens, HIDDEN)?;
        let (mut inner, mut y) = (vec![0.0_f32; tokens * INNER], vec![0.0_f32; tokens * HIDDEN]);
        let swiglu = MatmulOptions::new().gate(&gate).apply(Nonlinearity::Silu);
        gemm.matmul_with(x, &up, MatMut::new(&mut inner, tokens, INNER)?, swiglu)?;
        let inner = MatRef::new(&inner, tokens, INNER)?;
        let report = gemm.matmul(inner, &down, MatMut::new(&mut y, tokens, HIDDEN)?)?;
        println!("M = {tokens}: y[0] = {:e}, from {report:?}", y[0]);
    }
    Ok(())
}
