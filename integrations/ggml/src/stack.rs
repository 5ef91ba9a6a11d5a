//! Weights that qgemm can pack: a stack of matrices that follow each other in memory.

use std::num::NonZero;
use std::ops::Range;
use std::sync::OnceLock;
use std::thread;

use anyhow::Result;
use qgemm::{Executor, Format, Gemm, PackedWeights, Weights};

use crate::ggml::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stack {
    pub format: Format,
    pub n: usize,
    pub k: usize,
    pub count: usize,
    pub matrix_bytes: usize,
    pub address: usize,
}

impl Stack {
    /// F32 is left to ggml. It is what ggml trains, and what it keeps results and states in.
    pub fn of(tensor: Tensor<'_>) -> Option<Self> {
        let is_its =
            |format: &Format| format.ggml_type() == tensor.kind() && *format != Format::F32;
        let format = Format::ALL.iter().copied().find(is_its)?;
        // Forks of ggml have given these numbers to types of their own.
        if format.ggml_type() > Format::Mxfp4.ggml_type()
            && tensor.type_name() != format.to_string()
        {
            return None;
        }
        let ([k, n, inner, outer], block_len) = (tensor.sizes(), format.block_len());
        let (count, matrix_bytes) = (inner * outer, format.byte_len(n, k).ok()?);
        let is_whole = tensor.viewed().is_none()
            && tensor.is_contiguous(block_len, format.byte_len(1, block_len).ok()?);
        let stack = Self { format, n, k, count, matrix_bytes, address: tensor.address() };
        (is_whole && count * matrix_bytes > 0).then_some(stack)
    }

    pub fn addresses(&self) -> Range<usize> {
        self.address..self.address + self.count * self.matrix_bytes
    }

    pub fn pack(&self, bytes: &[u8]) -> Result<Vec<PackedWeights>> {
        let Self { format, count, n, k, .. } = *self;
        let gemm = Gemm::builder().executor(BriefThreads).build()?;
        Ok(gemm.pack_stacked_blocks(format, bytes, count, n, k)?)
    }

    pub fn borrow<'a>(&self, bytes: &'a [u8]) -> Result<Vec<Weights<'a>>> {
        let mut matrices = Vec::new();
        matrices.try_reserve_exact(self.count)?;
        for blocks in bytes.chunks_exact(self.matrix_bytes) {
            matrices.push(Weights::borrow_blocks(self.format, blocks, self.n, self.k)?);
        }
        Ok(matrices)
    }

    pub fn unpack(&self, matrices: &[PackedWeights], bytes: &mut [u8]) {
        for (matrix, blocks) in matrices.iter().zip(bytes.chunks_exact_mut(self.matrix_bytes)) {
            matrix.read_blocks(blocks).expect("it was packed from as many bytes");
        }
    }
}

/// Threads that end with their job. While a model loads, ggml has none to lend.
struct BriefThreads;

impl Executor for BriefThreads {
    fn workers(&self) -> usize {
        static CPUS: OnceLock<usize> = OnceLock::new();
        *CPUS.get_or_init(|| thread::available_parallelism().map_or(1, NonZero::get))
    }

    fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        thread::scope(|scope| {
            for worker in 1..workers {
                // The others do the work of a thread that cannot be started.
                let _ = thread::Builder::new().spawn_scoped(scope, move || job(worker));
            }
            job(0);
        });
    }
}
