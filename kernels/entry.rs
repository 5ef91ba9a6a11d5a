//! The description of a kernel, and the arguments of its two steps.

use super::outliers::{self, Lists, Outliers};
use super::scalar::fast;
use super::{Cpu, Destination};
use crate::quant::{Compact, Layout, Line, Panels};
use crate::types::{Activations, Calibration, KernelInfo, Precision, Values};

/// One row of the kernel table.
///
/// A product calls `prepare` on X, then `multiply` on each task. Both are safe to call: they panic
/// if the `Cpu` lacks what the kernel needs, or a slice is too short. It is correct at any M.
pub struct Kernel {
    pub(crate) info: KernelInfo,
    pub(crate) takes: fn(Layout) -> bool,
    /// `None` unless it is a decode kernel.
    pub(crate) decodes: Option<Class>,
    /// The rows and the panels of its tile, whose sums it holds in registers.
    pub(crate) mr: usize,
    pub(crate) nr: usize,
    /// Both steps must start at a multiple of so many rows, which `mr` divides.
    pub(crate) span: usize,
    /// The fewest panels that waste none of its work on so many rows. It divides `nr`.
    pub(crate) narrowest: fn(rows: usize) -> usize,
    /// Prepared rows are padded to a multiple of this, which divides `mr`.
    pub(crate) row_unit: usize,
    /// 32-bit words that `prepare` writes for one row, given the blocks along K.
    pub(crate) row_words: fn(Layout, usize) -> usize,
    /// The length of [`Task::scratch`] for a task of up to this size.
    pub(crate) scratch_lines: fn(Layout, kc_lines: usize, rows: usize, panels: usize) -> usize,
    /// `None` if `multiply` reads compact panels as they are.
    pub(crate) expand: Option<Expand>,
    /// Converts rows of X, from the edge of a span on, to the order and the precision that `multiply` reads.
    pub(crate) prepare: fn(Cpu, Rows<'_>, &mut [u32], Lists<'_>),
    pub(crate) multiply: fn(Cpu, Task<'_>),
}

/// Fills lines of scratch from whole blocks of compact panels.
pub(crate) type Expand = fn(Cpu, &Compact, from: &[Line], to: &mut [Line]);

impl Kernel {
    /// 32-bit words that `prepare` needs for the outliers of one row.
    pub(crate) fn list_words(&self, weights: &Panels<'_>) -> usize {
        let places = weights.blocks * weights.layout.block_len;
        match self.info.precision {
            Precision::Int8 => outliers::list_words(places, weights.layout.x_block_len()),
            Precision::Int8Fast => outliers::list_words(places, fast::BLOCK_LEN),
            Precision::F32 | Precision::Bf16 => 0,
        }
    }
}

/// Kinds of weights that cost a kernel about the same to unpack, and so are tuned alike.
#[derive(Clone, Copy)]
pub(crate) enum Class {
    /// Blocks of 32 whose codes take a shift and a mask at most.
    Short,
    ShortCostly,
    /// Blocks of 32 that are each rescaled, as powers of two must be.
    Power,
    /// Blocks of any other length or header.
    Group,
    Super,
    SuperCostly,
    /// Any codes, dequantized to floats.
    Dequantized,
    /// Dense floats of 16 bits.
    Half,
    F32,
}

impl Class {
    pub const COUNT: usize = Self::F32 as usize + 1;

    pub const fn is_super(self) -> bool {
        matches!(self, Self::Super | Self::SuperCostly)
    }

    pub const fn is_dense(self) -> bool {
        matches!(self, Self::Half | Self::F32)
    }
}

/// What a kernel takes from the CPU's tuning. Any values give the same result.
#[derive(Clone, Copy)]
pub(crate) struct Params {
    /// KC, as the lines of unpacked weights to keep in L1. One block is kept even if it takes more.
    pub kc_lines: usize,
    /// The panels that decoding reads at once.
    pub streams: usize,
    pub prefetch: Prefetch,
    /// The most of X that an AMX kernel expects to stay in L2.
    pub resident_bytes: usize,
}

/// How decoding asks for weights ahead of their use, which is worth a quarter of its speed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prefetch {
    /// It is left to the hardware's prefetcher.
    Off,
    /// AVX2 takes this for `L1`.
    L2,
    L1,
    /// On AVX2, only one trip to memory ahead.
    L1Close,
    /// On AVX2, even for Q8_0 at one row, which is otherwise left to the hardware.
    L1Eager,
}

/// The rows of X from `first` on. `prepare` takes as many as its output has room for.
pub(crate) struct Rows<'a> {
    pub x: Activations<'a>,
    /// The row of X that stands in each place, unless they are all in order.
    pub picks: Option<&'a [usize]>,
    pub first: usize,
    /// They decide the blocks of X, and its order.
    pub weights: Panels<'a>,
}

impl<'a> Rows<'a> {
    /// Rows of padding repeat the last one.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Values<'a> {
        let place = (self.first + row).min(self.count() - 1);
        self.x.row(self.picks.map_or(place, |picks| picks[place]))
    }

    /// If rows are picked: how many values further on the next one starts. It wraps.
    #[inline(always)]
    pub fn jump_after(&self, row: usize) -> Option<usize> {
        let &[this, next] = self.picks?.get(self.first + row..)?.first_chunk()?;
        Some(next.wrapping_sub(this).wrapping_mul(self.x.shape.stride))
    }

    /// All the rows, with those before `first`.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.picks.map_or(self.x.shape.rows, <[usize]>::len)
    }
}

/// Some rows of X times some panels of W, over all of K, which is not zero.
pub(crate) struct Task<'a> {
    /// What `prepare` made of those rows.
    pub activations: &'a [u32],
    pub weights: Panels<'a>,
    pub epilogue: Epilogue<'a>,
    pub params: Params,
    /// It starts as garbage.
    pub scratch: &'a mut [Line],
}

/// What becomes of a task's finished sums.
pub(crate) struct Epilogue<'a> {
    pub outliers: Option<Outliers<'a>>,
    pub correction: Option<Correction<'a>>,
    /// One value for each of the task's columns.
    pub bias: Option<&'a [f32]>,
    pub y: Destination<'a>,
}

/// Applies the calibration of static quantization. The sums are of bare codes.
#[derive(Clone, Copy)]
pub(crate) struct Correction<'a> {
    /// The sum along K of each column's weights, unless the zero point is zero.
    pub weight_sums: Option<&'a [f32]>,
    pub calibration: Calibration,
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.info.name)
    }
}
