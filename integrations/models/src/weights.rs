//! A matrix that has been checked, and is ready to pack.

use std::fmt;

use qgemm::{Format, Gemm, PackedWeights, Shard, woq};

/// The N × K weights of a [`Layer`](crate::Layer), in the form that [`qgemm`] takes them.
#[derive(Clone, Copy)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "there are few, and they are copied")]
pub enum Weights<'a> {
    /// One of ggml's types, or dense floats.
    #[non_exhaustive]
    Blocks {
        /// Their format.
        format: Format,
        /// Their blocks, row after row.
        bytes: &'a [u8],
        /// The rows.
        n: usize,
        /// The columns.
        k: usize,
    },
    /// Codes with a scale for each group.
    Groups(woq::Layer<'a>),
}

impl Weights<'_> {
    /// The rows of W, which are the columns of Y.
    pub fn n(&self) -> usize {
        match self {
            Self::Blocks { n, .. } => *n,
            Self::Groups(layer) => layer.n(),
        }
    }

    /// The columns of W and of X.
    pub fn k(&self) -> usize {
        match self {
            Self::Blocks { k, .. } => *k,
            Self::Groups(layer) => layer.k(),
        }
    }

    /// Packs a range of N or of K, for a layer that is split over several processes.
    ///
    /// # Errors
    ///
    /// If the shard cuts a block or a group or is out of range, or memory runs out.
    pub fn pack_shard(&self, shard: Shard) -> crate::Result<PackedWeights> {
        Ok(match *self {
            Self::Blocks { format, bytes, n, k } => {
                PackedWeights::from_blocks_shard(format, bytes, n, k, shard)
            }
            Self::Groups(layer) => PackedWeights::from_woq_shard(&layer, shard),
        }?)
    }

    /// Packs all of it, or a shard, on the threads of `gemm`.
    ///
    /// # Errors
    ///
    /// As [`pack_shard`](Self::pack_shard).
    pub fn pack_on(&self, gemm: &Gemm, shard: Option<Shard>) -> crate::Result<PackedWeights> {
        Ok(match *self {
            Self::Blocks { format, bytes, n, k } => gemm.pack_blocks(format, bytes, n, k, shard),
            Self::Groups(layer) => gemm.pack_woq(&layer, shard),
        }?)
    }
}

impl fmt::Debug for Weights<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocks { format, n, k, .. } => write!(f, "{format} {n} × {k}"),
            Self::Groups(layer) => write!(f, "{} {} × {}", layer.scheme(), layer.n(), layer.k()),
        }
    }
}
