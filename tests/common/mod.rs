//! Seeded inputs and short ways to run a product.

#![allow(dead_code, reason = "each test binary uses a part")]

use fastrand::Rng;
use qgemm::{Backend, Format, Gemm, MatMut, MatRef, PackedWeights, Precision, SerialExecutor, f16};

pub const BLOCK: usize = 32;

/// The f16 fields that open each block of a format.
pub fn header_fields(format: Format) -> usize {
    if format == Format::Q4_1 { 2 } else { 1 }
}

/// Random codes, with a different finite scale of either sign in every block.
pub fn random_blocks(format: Format, n: usize, k: usize, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; format.byte_len(n, k).unwrap()];
    rng.fill(&mut bytes);
    for block in bytes.chunks_mut(format.byte_len(1, BLOCK).unwrap()) {
        for field in block.chunks_mut(2).take(header_fields(format)) {
            field.copy_from_slice(&f16::from_f32((rng.f32() - 0.5) / 8.0).to_le_bytes());
        }
    }
    bytes
}

/// Values whose size differs from block to block.
pub fn random_floats(len: usize, rng: &mut Rng) -> Vec<f32> {
    let mut values = vec![0.0; len];
    for block in values.chunks_mut(BLOCK) {
        let size = 2_f32.powi(rng.i32(-4..5));
        block.fill_with(|| (rng.f32() - 0.5) * size);
    }
    values
}

/// The operands of one product.
pub struct Case {
    pub m: usize,
    pub x: Vec<f32>,
    pub blocks: Vec<u8>,
    pub weights: PackedWeights,
}

impl Case {
    pub fn new(format: Format, [m, n, k]: [usize; 3], x: Vec<f32>, blocks: Vec<u8>) -> Self {
        let weights = PackedWeights::from_blocks(format, &blocks, n, k).unwrap();
        Self { m, x, blocks, weights }
    }

    pub fn random(format: Format, [m, n, k]: [usize; 3], seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let blocks = random_blocks(format, n, k, &mut rng);
        Self::new(format, [m, n, k], random_floats(m * k, &mut rng), blocks)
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
        let (format, n, k) = (self.weights.format(), self.weights.n(), self.weights.k());
        let mut values = vec![0.0; n * k];
        format.dequantize(&self.blocks, MatMut::new(&mut values, n, k).unwrap()).unwrap();
        values
    }

    /// Checks `y` against an f64 product, within the bound that `docs/numerics.md` derives.
    #[track_caller]
    pub fn assert_within_bound(&self, y: &[f32], precision: Precision) {
        let (n, k) = (self.weights.n(), self.weights.k());
        let (weights, smallest) = (self.dequantized(), f64::from(f32::from_bits(1)));
        let roundings = (k / BLOCK + BLOCK + 4) as f64;
        let largest =
            |values: &[f32]| f64::from(values.iter().fold(0.0, |a: f32, b| a.max(b.abs())));
        let block_bytes = self.weights.format().byte_len(1, BLOCK).unwrap();
        for (index, &actual) in y.iter().enumerate() {
            let x = self.x[index / n * k..][..k].chunks(BLOCK);
            let w = weights[index % n * k..][..k].chunks(BLOCK);
            let stored = self.blocks[index % n * (k / BLOCK) * block_bytes..].chunks(block_bytes);
            let (mut exact, mut bound) = (0.0, k as f64 * smallest);
            for ((x, w), stored) in x.zip(w).zip(stored) {
                let offset = match self.weights.format() {
                    Format::Q4_1 => f16::from_le_bytes([stored[2], stored[3]]).to_f64().abs(),
                    _ => 0.0,
                };
                let step = match precision {
                    Precision::F32 => 0.0,
                    _ => largest(x) / 127.0 * (1.0 + 1e-4) + 2.0 * smallest,
                };
                for (&x, &w) in x.iter().zip(w) {
                    let (x, w) = (f64::from(x), f64::from(w));
                    exact += x * w;
                    let size = (x.abs() + step / 2.0) * (w.abs() + 2.0 * offset);
                    bound +=
                        step / 2.0 * w.abs() + roundings * f64::from(f32::EPSILON) / 2.0 * size;
                }
            }
            let error = (f64::from(actual) - exact).abs();
            assert!(error <= bound, "{self}: y[{index}] is {actual:e}, not {exact:e} ± {bound:e}");
        }
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "M = {} with {:?}", self.m, self.weights)
    }
}

pub fn reference(precision: Precision) -> Gemm {
    let builder = Gemm::builder().backend(Backend::Scalar).precision(precision);
    builder.executor(SerialExecutor).build().unwrap()
}

pub fn serial() -> Gemm {
    Gemm::builder().executor(SerialExecutor).build().unwrap()
}

/// Equal bits, except that any NaN equals any other.
#[track_caller]
pub fn assert_same_bits(actual: &[f32], expected: &[f32], context: impl std::fmt::Display) {
    assert_eq!(actual.len(), expected.len(), "{context}");
    for (index, (a, e)) in actual.iter().zip(expected).enumerate() {
        let same = a.to_bits() == e.to_bits() || (a.is_nan() && e.is_nan());
        assert!(same, "{context}: element {index} is {a:e}, not {e:e}");
    }
}

/// Whether this is the process that should do the work of the test called `name`.
///
/// The first call runs that test alone in a new process, with `variables` set, and checks that it
/// passes.
pub fn in_own_process(name: &str, variables: &[(&str, &str)]) -> bool {
    const MARK: &str = "QGEMM_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    // Under an emulator, the new process needs it too.
    let target = format!("CARGO_TARGET_{}_", std::env::consts::ARCH.to_uppercase());
    let runner = std::env::vars_os().find(|(key, _)| {
        key.to_str().is_some_and(|key| key.starts_with(&target) && key.ends_with("_RUNNER"))
    });
    let runner = runner.and_then(|(_, value)| value.into_string().ok()).unwrap_or_default();
    let program = std::env::current_exe().unwrap().into_os_string();
    let mut words = runner.split_whitespace().map(Into::into).chain([program]);
    let mut command = std::process::Command::new(words.next().unwrap());
    command.args(words);
    command.args(["--exact", name]).env(MARK, "1").envs(variables.iter().copied());
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "with {variables:?}: {printed}");
    false
}

/// The SIMD back ends that this CPU has, slowest first, according to the standard library.
pub fn native_backends() -> Vec<Backend> {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! has {
            ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        if has!("avx2", "fma", "f16c") {
            let avx512 = has!("avx512f", "avx512bw", "avx512vl", "avx512vnni");
            return [Backend::Avx2].into_iter().chain(avx512.then_some(Backend::Avx512)).collect();
        }
    }
    Vec::new()
}
