//! The f64 oracles, with the error bounds that `docs/numerics.md` derives.

use std::collections::BTreeMap;

use qgemm::{Format, Precision, bf16};

use super::{BLOCK, Case, Source};

const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;
const SMALLEST: f64 = f32::from_bits(1) as f64;
const SMALLEST_NORMAL: f64 = f32::MIN_POSITIVE as f64;

/// An operand as `Bf16` multiplies it.
pub fn to_bf16(value: f32) -> f32 {
    match bf16::from_f32(value).to_f32() {
        _ if value.is_subnormal() => 0.0,
        rounded if rounded.is_infinite() && value.is_finite() => bf16::MAX.to_f32().copysign(value),
        rounded => rounded,
    }
}

impl Case {
    /// Checks `y` against the f64 product of X and the dequantized weights.
    #[track_caller]
    pub fn assert_within_bound(&self, y: &[f32], precision: Precision) {
        let (n, k) = (self.weights.n(), self.weights.k());
        let roundings = match precision {
            Precision::F32 | Precision::Bf16 => k + 4,
            _ if matches!(self.source, Source::Blocks(format, _) if format != Format::Nvfp4) => {
                k / BLOCK + 4
            }
            _ => k.div_ceil(16) + 4,
        } as f64;
        let (weights, offsets) = (self.dequantized(), self.source.offsets(n, k));
        let x_errors: Vec<f64> =
            self.x.chunks(k).flat_map(|row| self.x_errors(row, precision)).collect();
        let weight_errors = self.weight_errors(precision);
        let underflow = if precision == Precision::Bf16 { 2.0 * SMALLEST_NORMAL } else { SMALLEST };
        for (index, &actual) in y.iter().enumerate() {
            let (mut exact, mut bound) = (0.0, k as f64 * underflow);
            for (x, w) in (index / n * k..).zip(index % n * k..).take(k) {
                let (dx, dw) = (x_errors[x], weight_errors[w]);
                let offset = f64::from(offsets[w].abs());
                let (x, w) = (f64::from(self.x[x]), f64::from(weights[w]));
                exact += x * w;
                let size = (x.abs() + dx) * (w.abs() + dw + 2.0 * offset);
                bound += dx * w.abs() + (x.abs() + dx) * dw + roundings * ROUNDING * size;
            }
            let error = (f64::from(actual) - exact).abs();
            assert!(error <= bound, "{self}: y[{index}] is {actual:e}, not {exact:e} ± {bound:e}");
        }
    }

    /// Checks `y` against the f64 product of operands rounded to bf16. Only f32 sums are left to
    /// differ, which is thousands of times less than the rounding.
    #[track_caller]
    pub fn assert_is_bf16_product(&self, y: &[f32]) {
        let (n, k) = (self.weights.n(), self.weights.k());
        let [x, weights] = [&self.x, &self.dequantized()]
            .map(|values| values.iter().map(|&value| to_bf16(value).into()).collect::<Vec<f64>>());
        for (index, &actual) in y.iter().enumerate() {
            let terms =
                x[index / n * k..][..k].iter().zip(&weights[index % n * k..]).map(|(x, w)| x * w);
            let (exact, size) = terms.fold((0.0, 0.0), |(sum, size), t| (sum + t, size + t.abs()));
            let bound = (k + 4) as f64 * ROUNDING * size + 2.0 * k as f64 * SMALLEST_NORMAL;
            let is_close = (f64::from(actual) - exact).abs() <= bound;
            let is_right = if exact.is_finite() { is_close } else { !actual.is_finite() };
            assert!(is_right, "{self}: y[{index}] is {actual:e}, not {exact:e} ± {bound:e}");
        }
    }

    /// The most that rounding can move each activation of a row.
    fn x_errors(&self, row: &[f32], precision: Precision) -> Vec<f64> {
        if precision == Precision::F32 {
            return vec![0.0; row.len()];
        } else if precision == Precision::Bf16 {
            return row.iter().copied().map(bf16_error).collect();
        }
        let mut blocks = BTreeMap::<_, Vec<usize>>::new();
        (0..row.len()).for_each(|column| {
            blocks.entry(self.source.x_block_of(column, precision)).or_default().push(column)
        });
        let (size, mut errors) =
            (|column: usize| f64::from(row[column].abs()), vec![0.0; row.len()]);
        for (block, mut columns) in blocks {
            columns.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
            // Outliers are exact. Where the blocks are not known, none are counted on.
            let limit = block.map_or(f64::INFINITY, |(_, len)| 4.0 * size(columns[len / 32]));
            columns.retain(|&column| size(column) <= limit);
            let half_step = size(columns[0]) / 254.0 * (1.0 + 1e-4) + SMALLEST;
            columns.iter().for_each(|&column| errors[column] = half_step);
        }
        errors
    }

    /// The most that rounding can move each weight.
    pub fn weight_errors(&self, precision: Precision) -> Vec<f64> {
        let (n, k) = (self.weights.n(), self.weights.k());
        match precision {
            Precision::Bf16 => self.dequantized().into_iter().map(bf16_error).collect(),
            Precision::Int8Fast => {
                // Half a step, and half a 256th for each step of the old code from the middle, and one.
                let steps = 0.5 + f64::from((1 << (self.source.width() - 1)) + 1) / 512.0;
                let reaches = self.source.reaches(n, k);
                let block = |column| {
                    self.source.x_block_of(column, precision).map_or(0, |(block, _)| block)
                };
                let largest = reaches.chunks(k).flat_map(|row| largest_in_blocks(row, block));
                largest
                    .map(|largest| (largest / 127.0).max(256.0 * SMALLEST_NORMAL) * steps)
                    .collect()
            }
            _ => vec![0.0; n * k],
        }
    }
}

fn bf16_error(value: f32) -> f64 {
    f64::from(value.abs()) / 256.0 + SMALLEST_NORMAL
}

/// For each value, the largest magnitude in its block.
fn largest_in_blocks(values: &[f32], block_of: impl Fn(usize) -> usize) -> Vec<f64> {
    let mut largest = vec![0.0_f64; values.len()];
    for (column, value) in values.iter().enumerate() {
        let largest = &mut largest[block_of(column)];
        *largest = largest.max(value.abs().into());
    }
    (0..values.len()).map(|column| largest[block_of(column)]).collect()
}
