//! Checks a product against the scalar reference and against f64 arithmetic.

use anyhow::{Result, ensure};
use bench_kit::workload::{Workload, relative_error};
use qgemm::{Gemm, Precision, bf16, unstable};

/// Checks `rows` of the product of `x`, and returns their relative error against f64.
///
/// It fails unless packing lost nothing, the rows equal the reference's, and each is as close to
/// f64 as rounding allows. `Bf16` has no one order of summing, so its reference is f64 on rounded
/// operands.
pub fn check(gemm: &Gemm, workload: &Workload<'_>, x: &[f32], rows: &[usize]) -> Result<f64> {
    let weights = workload.weights();
    let (format, n, k) = (workload.source.kind, weights.n(), weights.k());
    let m = x.len() / k;
    let (y, report) = workload.product(gemm, x, m)?;
    let sample: Vec<f32> = rows.iter().flat_map(|row| &x[row * k..][..k]).copied().collect();
    let scalar = unstable::reference(report.precision());
    let (reference, _) = workload.product(&scalar, &sample, rows.len())?;

    let same = |a: f32, b: f32| match report.precision() {
        Precision::F32 | Precision::Bf16 => a == b || !(a.is_finite() || b.is_finite()),
        _ => a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()),
    };
    // A group's columns may lie anywhere in the row.
    let block_len = match (workload.source.blocks(), report.precision()) {
        (None, _) => k,
        (_, Precision::Int8Fast) => 256,
        (Some((format, _)), _) => format.block_len().max(128),
    };
    let (mut pairs, mut unpacked) = (Vec::new(), vec![0.0; k]);
    workload.source.for_each_row(|column, dequantized| {
        weights.read_row(column, &mut unpacked)?;
        let is_whole = unpacked.iter().zip(dequantized).all(|(&a, &b)| same(a, b));
        ensure!(is_whole, "row {column} of the packed {format} weights differs from its source");
        for (index, (row, x)) in rows.iter().zip(sample.chunks(k)).enumerate() {
            let (actual, mut expected) = (y[row * n + column], reference[index * n + column]);
            let mut agrees = same(actual, expected);
            if report.precision() == Precision::Bf16 {
                let (sum, bound) =
                    exact_and_bound(&rounded(x), &rounded(dequantized), k, Precision::F32);
                (expected, agrees) =
                    (sum as f32, (f64::from(actual) - sum).abs() <= bound + underflow(k));
                agrees |= same(actual, expected);
            }
            let place =
                || format!("{}, {format}, {m} × {n} × {k}: Y[{row}, {column}]", report.kernel());
            ensure!(agrees, "{} is {actual:e}, but the reference gives {expected:e}", place());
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

fn rounded(values: &[f32]) -> Vec<f32> {
    let round =
        |&value: &f32| if value.is_subnormal() { 0.0 } else { bf16::from_f32(value).into() };
    values.iter().map(round).collect()
}

/// What `Bf16` can lose by flushing so many products and sums to zero.
fn underflow(k: usize) -> f64 {
    2.0 * k as f64 * f64::from(f32::MIN_POSITIVE)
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
    // Magnitudes order as their bits do, and that loop vectorizes.
    let largest = |values: &[f32]| {
        let bits = values.iter().map(|value| value.abs().to_bits() as i32).max();
        f64::from(f32::from_bits(bits.unwrap_or(0) as u32))
    };
    let (k, rounding) = (x.len() as f64, f64::from(f32::EPSILON) / 2.0);
    let (mut exact, mut bound) = (0.0, k * f64::from(f32::from_bits(1)));
    for (x, weights) in x.chunks(block_len).zip(weights.chunks(block_len)) {
        let mut total = 0.0;
        for (&x, &weight) in x.iter().zip(weights) {
            exact += f64::from(x) * f64::from(weight);
            total += f64::from(weight.abs());
        }
        // An offset can make a term three times the size of the largest weight.
        let terms = 3.0 * x.len() as f64 * largest(weights);
        let int8 = 0.5 / 127.0 * total + (k / 16.0 + 5.0) * rounding * terms;
        bound += largest(x)
            * match precision {
                Precision::F32 => (k + 4.0) * rounding * total,
                Precision::Bf16 => {
                    (1.0 / 127.0 + (k + 4.0) * rounding) * total + underflow(x.len())
                }
                // It assumes that no scale is over twice what its block's codes need.
                Precision::Int8Fast => {
                    int8 + 0.76 / 127.0 * 2.0 * x.len() as f64 * largest(weights)
                }
                _ => int8,
            };
        bound +=
            if precision == Precision::Bf16 { underflow(x.len()) * (1.0 + total) } else { 0.0 };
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
