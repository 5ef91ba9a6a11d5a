//! Seeded test data, in buffers whose allocation may fail.

use anyhow::{Context, Result};
use fastrand::Rng;
use qgemm::{Format, MatRef};

/// A matrix of zeros, or an error if there is no room for it.
pub fn zeros<T: Clone + Default>(rows: usize, cols: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let len = rows.checked_mul(cols).filter(|&len| values.try_reserve_exact(len).is_ok());
    values.resize(len.with_context(|| format!("cannot allocate {rows} × {cols}"))?, T::default());
    Ok(values)
}

/// A matrix of bell-shaped values with a standard deviation of one.
pub fn floats(rows: usize, cols: usize, seed: u64) -> Result<Vec<f32>> {
    let mut rng = Rng::with_seed(seed);
    let mut values = zeros(rows, cols)?;
    values.fill_with(|| 2.0 * (rng.f32() + rng.f32() + rng.f32()) - 3.0);
    Ok(values)
}

/// N × K random weights in `format`. Rows repeat, which keeps large matrices quick to make.
pub fn blocks(format: Format, n: usize, k: usize) -> Result<Vec<u8>> {
    // A prime, so that no two panels or tasks see the same rows.
    const DISTINCT_ROWS: usize = 509;
    let mut blocks = zeros(n, format.byte_len(1, k)?)?;
    let rows = n.min(DISTINCT_ROWS);
    let distinct = format.quantize(MatRef::new(&floats(rows, k, 1)?, rows, k)?)?;
    for chunk in blocks.chunks_mut(distinct.len().max(1)) {
        chunk.copy_from_slice(&distinct[..chunk.len()]);
    }
    Ok(blocks)
}
