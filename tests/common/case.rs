//! The operands of one product.

use fastrand::Rng;
use qgemm::{Format, Gemm, MatMut, MatRef, PackedWeights};

use super::{BLOCK, Kind, Source};

/// Values whose size differs from block to block, with an outlier now and then.
pub fn random_floats(len: usize, rng: &mut Rng) -> Vec<f32> {
    let mut values = vec![0.0; len];
    for block in values.chunks_mut(BLOCK) {
        let size = 2_f32.powi(rng.i32(-4..5));
        block.fill_with(|| (rng.f32() - 0.5) * size);
        if rng.usize(..8) == 0 {
            block[rng.usize(..block.len())] = (rng.f32() - 0.5) * 256.0;
        }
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

    /// K is rounded up to whole blocks.
    pub fn random(kind: impl Into<Kind>, [m, n, k]: [usize; 3], seed: u64) -> Self {
        let (kind, mut rng): (Kind, _) = (kind.into(), Rng::with_seed(seed));
        let k = kind.k(k);
        let source = kind.random(n, k, &mut rng);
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
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "M = {} with {:?}", self.m, self.weights)
    }
}
