//! Checks a product against the scalar reference and against f64 arithmetic.

use anyhow::{Result, ensure};
use bench_kit::data;
use bench_kit::workload::{Workload, relative_error};
use qgemm::{Backend, Gemm, MatMut, Precision};

/// Checks `rows` of the product of `x`, and returns their relative error against f64.
///
/// It fails unless they have the reference's bits, and each is as close to f64 as rounding allows.
pub fn check(gemm: &Gemm, workload: &Workload<'_>, x: &[f32], rows: &[usize]) -> Result<f64> {
    let weights = workload.weights();
    let (format, n, k) = (weights.format(), weights.n(), weights.k());
    let m = x.len() / k;
    let (y, report) = workload.product(gemm, x, m)?;
    let sample: Vec<f32> = rows.iter().flat_map(|row| &x[row * k..][..k]).copied().collect();
    let scalar = Gemm::builder().backend(Backend::Scalar).precision(report.precision()).build()?;
    let (reference, _) = workload.product(&scalar, &sample, rows.len())?;

    let mut dequantized: Vec<f32> = data::zeros(1, k)?;
    let mut pairs = Vec::new();
    for (column, source) in workload.blocks.chunks(workload.blocks.len() / n).enumerate() {
        format.dequantize(source, MatMut::new(&mut dequantized, 1, k)?)?;
        for (index, (row, x)) in rows.iter().zip(sample.chunks(k)).enumerate() {
            let (actual, expected) = (y[row * n + column], reference[index * n + column]);
            let place =
                || format!("{}, {format}, {m} × {n} × {k}: Y[{row}, {column}]", report.kernel());
            ensure!(
                actual.to_bits() == expected.to_bits() || (actual.is_nan() && expected.is_nan()),
                "{} is {actual:e}, but the reference gives {expected:e}",
                place()
            );
            let (exact, bound) = exact_and_bound(x, &dequantized, report.precision());
            // A model may hold scales that are not finite. Then neither result is.
            if exact.is_finite() {
                let error = (f64::from(actual) - exact).abs();
                ensure!(error <= bound, "{} is {actual:e}, not {exact:e} ± {bound:e}", place());
                pairs.push((actual, exact));
            }
        }
    }
    Ok(relative_error(pairs))
}

/// The first, middle and last of `m` rows.
pub fn sample_rows(m: usize) -> Vec<usize> {
    let mut rows = vec![0, m / 2, m - 1];
    rows.dedup();
    rows
}

/// A dot product in f64, and the most that a kernel may differ from it.
fn exact_and_bound(x: &[f32], weights: &[f32], precision: Precision) -> (f64, f64) {
    const BLOCK: usize = 32;
    let largest = |values: &[f32]| f64::from(values.iter().fold(0.0, |a: f32, b| a.max(b.abs())));
    // Half an int8 step, and f32 roundings of terms that a block's offset can make three times
    // the size of its largest weight.
    let half_step = if precision == Precision::F32 { 0.0 } else { 0.5 / 127.0 };
    let rounding = 3.0 * (x.len() / BLOCK + BLOCK + 4) as f64 * f64::from(f32::EPSILON);
    let (mut exact, mut bound) = (0.0, 0.0);
    for (x, weights) in x.chunks(BLOCK).zip(weights.chunks(BLOCK)) {
        exact += x.iter().zip(weights).map(|(&x, &w)| f64::from(x) * f64::from(w)).sum::<f64>();
        let total: f64 = weights.iter().map(|w| f64::from(w.abs())).sum();
        bound += largest(x) * (half_step * total + rounding * BLOCK as f64 * largest(weights));
    }
    (exact, bound)
}

#[cfg(test)]
mod tests {
    use qgemm::Format;

    use super::*;

    #[test]
    fn a_product_of_other_weights_fails_the_check() {
        let blocks = data::blocks(Format::Q4_0, 9, 64).unwrap();
        let (first, second) = (&blocks[..8 * 36], &blocks[36..]);
        let x = data::floats(2, 64, 0).unwrap();
        let mut workload = Workload::new(Format::Q4_0, first, 8, 64, false).unwrap();
        assert!(check(&Gemm::new(), &workload, &x, &[0, 1]).unwrap() < 0.02);
        workload.blocks = second;
        assert!(check(&Gemm::new(), &workload, &x, &[0, 1]).is_err());
    }
}
