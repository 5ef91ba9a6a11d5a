//! Checks a product against the scalar reference and against f64 arithmetic.

use anyhow::{Result, ensure};
use bench_kit::workload::{Workload, relative_error};
use qgemm::{Backend, Gemm, Precision};

/// Checks `rows` of the product of `x`, and returns their relative error against f64.
///
/// It fails unless packing lost nothing, the rows equal the reference's, and each is as close to
/// f64 as rounding allows.
pub fn check(gemm: &Gemm, workload: &Workload<'_>, x: &[f32], rows: &[usize]) -> Result<f64> {
    let weights = workload.weights();
    let (format, n, k) = (workload.source.kind, weights.n(), weights.k());
    let m = x.len() / k;
    let (y, report) = workload.product(gemm, x, m)?;
    let sample: Vec<f32> = rows.iter().flat_map(|row| &x[row * k..][..k]).copied().collect();
    let scalar = Gemm::builder().backend(Backend::Scalar).precision(report.precision()).build()?;
    let (reference, _) = workload.product(&scalar, &sample, rows.len())?;

    let same = |a: f32, b: f32| match report.precision() {
        Precision::F32 => a == b || !(a.is_finite() || b.is_finite()),
        _ => a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()),
    };
    // A group's columns may lie anywhere in the row.
    let block_len = if workload.source.blocks().is_some() { 32 } else { k };
    let (mut pairs, mut unpacked) = (Vec::new(), vec![0.0; k]);
    workload.source.for_each_row(|column, dequantized| {
        weights.read_row(column, &mut unpacked)?;
        let is_whole = unpacked.iter().zip(dequantized).all(|(&a, &b)| same(a, b));
        ensure!(is_whole, "row {column} of the packed {format} weights differs from its source");
        for (index, (row, x)) in rows.iter().zip(sample.chunks(k)).enumerate() {
            let (actual, expected) = (y[row * n + column], reference[index * n + column]);
            let place =
                || format!("{}, {format}, {m} × {n} × {k}: Y[{row}, {column}]", report.kernel());
            ensure!(
                same(actual, expected),
                "{} is {actual:e}, but the reference gives {expected:e}",
                place()
            );
            let (exact, bound) = exact_and_bound(x, dequantized, block_len, report.precision());
            // A model may hold scales that are not finite. Then neither result is.
            if exact.is_finite() {
                let error = (f64::from(actual) - exact).abs();
                ensure!(error <= bound, "{} is {actual:e}, not {exact:e} ± {bound:e}", place());
                pairs.push((actual, exact));
            }
        }
        Ok(())
    })?;
    Ok(relative_error(pairs))
}

/// The first, middle and last of `m` rows.
pub fn sample_rows(m: usize) -> Vec<usize> {
    let mut rows = vec![0, m / 2, m - 1];
    rows.dedup();
    rows
}

/// A dot product in f64, and the most that a kernel may differ from it. No scale of `x` is
/// shared beyond a run of `block_len`.
fn exact_and_bound(
    x: &[f32],
    weights: &[f32],
    block_len: usize,
    precision: Precision,
) -> (f64, f64) {
    let largest = |values: &[f32]| f64::from(values.iter().fold(0.0, |a: f32, b| a.max(b.abs())));
    let (k, rounding) = (x.len() as f64, f64::from(f32::EPSILON) / 2.0);
    let (mut exact, mut bound) = (0.0, k * f64::from(f32::from_bits(1)));
    for (x, weights) in x.chunks(block_len).zip(weights.chunks(block_len)) {
        exact += x.iter().zip(weights).map(|(&x, &w)| f64::from(x) * f64::from(w)).sum::<f64>();
        let total: f64 = weights.iter().map(|w| f64::from(w.abs())).sum();
        // An offset can make a term three times the size of the largest weight.
        let terms = 3.0 * x.len() as f64 * largest(weights);
        bound += largest(x)
            * match precision {
                Precision::F32 => (k + 4.0) * rounding * total,
                _ => 0.5 / 127.0 * total + (k / 16.0 + 5.0) * rounding * terms,
            };
    }
    (exact, bound)
}

#[cfg(test)]
mod tests {
    use bench_kit::data::{self, Sample};
    use bench_kit::kind::Kind;
    use bench_kit::source::Source;
    use qgemm::Format;

    use super::*;

    #[test]
    fn a_product_of_other_weights_fails_the_check() {
        let blocks = Sample::new(Kind::Blocks(Format::Q4_0), 9, 64).unwrap().codes;
        let (first, second) = (&blocks[..8 * 36], &blocks[36..]);
        let source = |blocks| Source::from_blocks(Format::Q4_0, blocks, 8, 64);
        let x = data::floats(2, 64, 0).unwrap();
        let mut workload = Workload::new(source(first), false).unwrap();
        assert!(check(&Gemm::new(), &workload, &x, &[0, 1]).unwrap() < 0.02);
        workload.source = source(second);
        assert!(check(&Gemm::new(), &workload, &x, &[0, 1]).is_err());
    }
}
