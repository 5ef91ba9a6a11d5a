//! The operands of one product, and its f64 oracle.

use fastrand::Rng;
use qgemm::{Format, Gemm, MatMut, MatRef, PackedWeights, Precision};

use super::{BLOCK, Kind, Source};

/// Values whose size differs from block to block.
pub fn random_floats(len: usize, rng: &mut Rng) -> Vec<f32> {
    let mut values = vec![0.0; len];
    for block in values.chunks_mut(BLOCK) {
        let size = 2_f32.powi(rng.i32(-4..5));
        block.fill_with(|| (rng.f32() - 0.5) * size);
    }
    values
}

pub struct Case {
    pub m: usize,
    pub x: Vec<f32>,
    pub source: Source,
    pub weights: PackedWeights,
}

impl Case {
    pub fn new([m, n, k]: [usize; 3], x: Vec<f32>, source: Source) -> Self {
        Self { m, x, weights: source.pack(n, k), source }
    }

    pub fn of_blocks(format: Format, shape: [usize; 3], x: Vec<f32>, blocks: Vec<u8>) -> Self {
        Self::new(shape, x, Source::Blocks(format, blocks))
    }

    pub fn random(kind: impl Into<Kind>, [m, n, k]: [usize; 3], seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let source = kind.into().random(n, k, &mut rng);
        Self::new([m, n, k], random_floats(m * k, &mut rng), source)
    }

    pub fn blocks(&self) -> Vec<u8> {
        let Source::Blocks(_, blocks) = &self.source else { panic!("{self} has no blocks") };
        blocks.clone()
    }

    pub fn run(&self, gemm: &Gemm) -> Vec<f32> {
        let mut y = vec![f32::NAN; self.m * self.weights.n()];
        self.run_into(gemm, &mut y).unwrap();
        y
    }

    pub fn run_into(&self, gemm: &Gemm, y: &mut [f32]) -> qgemm::Result<qgemm::Report> {
        let (n, k) = (self.weights.n(), self.weights.k());
        gemm.matmul(MatRef::new(&self.x, self.m, k)?, &self.weights, MatMut::new(y, self.m, n)?)
    }

    pub fn dequantized(&self) -> Vec<f32> {
        self.source.dequantize(self.weights.n(), self.weights.k())
    }

    /// Checks `y` against an f64 product, within the bound that `docs/numerics.md` derives.
    #[track_caller]
    pub fn assert_within_bound(&self, y: &[f32], precision: Precision) {
        let (n, k) = (self.weights.n(), self.weights.k());
        let (weights, smallest) = (self.dequantized(), f64::from(f32::from_bits(1)));
        let roundings = match precision {
            Precision::F32 => k + 4,
            _ if matches!(self.source, Source::Blocks(..)) => k / BLOCK + 4,
            _ => k.div_ceil(16) + 4,
        } as f64;
        let steps: Vec<f64> = self.x.chunks(k).flat_map(|row| self.steps(row, precision)).collect();
        for (index, &actual) in y.iter().enumerate() {
            let (mut exact, mut bound) = (0.0, k as f64 * smallest);
            for (x, w) in (index / n * k..).zip(index % n * k..).take(k) {
                let (step, offset) = (steps[x], f64::from(self.source.offset(w).abs()));
                let (x, w) = (f64::from(self.x[x]), f64::from(weights[w]));
                exact += x * w;
                let size = (x.abs() + step / 2.0) * (w.abs() + 2.0 * offset);
                bound += step / 2.0 * w.abs() + roundings * f64::from(f32::EPSILON) / 2.0 * size;
            }
            let error = (f64::from(actual) - exact).abs();
            assert!(error <= bound, "{self}: y[{index}] is {actual:e}, not {exact:e} ± {bound:e}");
        }
    }

    /// The most that two neighbouring codes can differ by, for each activation of a row.
    fn steps(&self, row: &[f32], precision: Precision) -> Vec<f64> {
        let mut largest = vec![0.0_f64; row.len()];
        for (column, &value) in row.iter().enumerate() {
            let largest = &mut largest[self.source.group_of(column)];
            *largest = largest.max(value.abs().into());
        }
        let step = |column| match precision {
            Precision::F32 => 0.0,
            _ => {
                let largest = largest[self.source.group_of(column)];
                largest / 127.0 * (1.0 + 1e-4) + 2.0 * f64::from(f32::from_bits(1))
            }
        };
        (0..row.len()).map(step).collect()
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "M = {} with {:?}", self.m, self.weights)
    }
}
