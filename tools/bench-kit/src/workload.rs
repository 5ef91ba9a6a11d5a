//! One weight matrix to time and check products on.

use std::iter;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result};
use qgemm::unstable::COLD_BYTES;
use qgemm::{Gemm, MatMut, MatRef, MatmulOptions, Report, Weights};

use crate::data;
use crate::source::Source;
use crate::timing::{Contender, repeated};

/// Source weights and their packed or borrowed copies.
pub struct Workload<'a> {
    /// The weights as a file stores them.
    pub source: Source<'a>,
    /// How fast they were packed, page faults included, in GB/s of source.
    pub pack_gb_per_s: f64,
    copies: Vec<Weights<'a>>,
    /// Contenders share it, or one would find in the cache what another has just read.
    turn: AtomicUsize,
}

impl<'a> Workload<'a> {
    /// Packs `source`. A `cold` workload has enough copies for each to leave every cache.
    pub fn new(source: Source<'a>, cold: bool) -> Result<Self> {
        Self::packed_by(source, if cold { COLD_BYTES } else { 0 }, || source.pack())
    }

    /// Packs copies of `source` on the threads of `gemm`, until they take so many `bytes`.
    pub fn filling(bytes: usize, source: Source<'a>, gemm: &Gemm) -> Result<Self> {
        Self::packed_by(source, bytes, || source.pack_on(gemm))
    }

    /// Borrows each of the `copies` of the blocks of `source`, which follow each other.
    pub fn borrowing(source: Source<'a>, copies: Option<&'a [u8]>) -> Result<Self> {
        let (format, blocks) = source.blocks().with_context(|| {
            format!("--borrowed needs one of GGUF's formats, and {} is not", source.kind)
        })?;
        let borrow = |blocks| Weights::borrow_blocks(format, blocks, source.n, source.k);
        let copies = copies.unwrap_or(blocks).chunks(blocks.len()).map(borrow);
        let copies = copies.collect::<Result<_, _>>()?;
        Ok(Self { source, pack_gb_per_s: 0.0, copies, turn: AtomicUsize::new(1) })
    }

    fn packed_by(
        source: Source<'a>,
        wanted_bytes: usize,
        pack: impl Fn() -> qgemm::Result<Weights<'a>>,
    ) -> Result<Self> {
        let start = Instant::now();
        let mut copies = vec![pack()?];
        // Padding counts only where it is most of a matrix, which keeps tiny ones affordable.
        let bytes = source.bytes.max(copies[0].packed_bytes() / 2).max(1);
        while copies.len() * bytes < wanted_bytes {
            copies.push(pack()?);
        }
        let pack_gb_per_s =
            (copies.len() * source.bytes) as f64 / start.elapsed().as_nanos().max(1) as f64;
        Ok(Self { source, pack_gb_per_s, copies, turn: AtomicUsize::new(1) })
    }

    /// The first copy.
    pub fn weights(&self) -> &Weights<'a> {
        &self.copies[0]
    }

    /// The copy whose turn it is, without end.
    pub fn turns(&self) -> impl Iterator<Item = &Weights<'a>> {
        iter::repeat_with(|| &self.copies[self.turn.fetch_add(1, Relaxed) % self.copies.len()])
    }

    /// How many copies a benchmark rotates through.
    pub fn copies(&self) -> usize {
        self.copies.len()
    }

    /// Multiplies the `m` rows of `x` by the weights.
    pub fn product(&self, gemm: &Gemm, x: &[f32], m: usize) -> Result<(Vec<f32>, Report)> {
        let (n, k) = (self.weights().n(), self.weights().k());
        let mut y = data::zeros(m, n)?;
        let report =
            gemm.matmul(MatRef::new(x, m, k)?, self.weights(), MatMut::new(&mut y, m, n)?)?;
        Ok((y, report))
    }

    /// Runs that product once. Each call of the result runs it again, on the next copy.
    pub fn caller<'b>(
        &'b self,
        gemm: &'b Gemm,
        x: &'b [f32],
        m: usize,
        label: &'b str,
    ) -> Result<impl FnMut() + 'b> {
        let (n, k) = (self.weights().n(), self.weights().k());
        let (mut y, _) = self.product(gemm, x, m)?;
        let (x, options) = (MatRef::new(x, m, k)?, MatmulOptions::new().label(label));
        let mut copies = self.turns();
        Ok(move || {
            let weights = copies.next().expect("the turns do not end");
            MatMut::new(&mut y, m, n)
                .and_then(|y| gemm.matmul_with(x, weights, y, options))
                .expect("the same product has just succeeded");
        })
    }

    /// Times that product, on each copy in turn.
    pub fn contender<'b>(
        &'b self,
        gemm: &'b Gemm,
        x: &'b [f32],
        m: usize,
    ) -> Result<Contender<'b>> {
        Ok(repeated(self.caller(gemm, x, m, "")?))
    }
}

/// The root mean square of the difference, over that of `expected`. It is NaN if a value is.
pub fn relative_error(pairs: impl IntoIterator<Item = (f32, f64)>) -> f64 {
    let (mut error, mut size) = (0.0, 0.0);
    for (actual, expected) in pairs {
        error += (f64::from(actual) - expected).powi(2);
        size += expected.powi(2);
    }
    if error == 0.0 { 0.0 } else { (error / size).sqrt() }
}
