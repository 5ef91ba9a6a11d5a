//! Weights: a description, and bytes that never change. Packed ones have these lines:
//!
//! ```text
//! lines | the sum of each row of W: a line for each panel, if the codes are integers | panel 0 | panel 1 | …
//! ```
//!
//! Activations that have a zero point need the sums.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{
    Blocks, Compact, LINE_BYTES, Layout, Line, PANEL_COLUMNS, Panels, Scheme, Spot, Table,
};
use crate::profile::Matrix;
use crate::types::memory::Buffer;
use crate::types::{Error, Format, Result, ShortName};

/// An N × K weight matrix that products can read. Both kinds give the same bits.
///
/// [`PackedWeights`] own a copy that is laid out for the kernels, and are the fastest.
/// [`Weights::borrow_blocks`] reads a GGUF tensor where it lies, for models that do not fit in memory.
pub struct Weights<'a> {
    pub(crate) description: Description,
    pub(crate) storage: Storage<'a>,
    pub(crate) home: Home,
}

/// An N × K weight matrix, repacked without loss for the kernels.
///
/// Pack once, then share it between threads and between [`Gemm`](crate::Gemm)s: one copy serves
/// every back end and precision. It owns its memory and has no stable byte layout. [`Weights`]
/// lists its methods.
pub type PackedWeights = Weights<'static>;

pub(crate) enum Storage<'a> {
    Own(Buffer<Line>),
    /// Some of the lines of a stack of matrices.
    Shared(Arc<Buffer<Line>>, Range<usize>),
    /// With the sums of its rows, once a product has needed them.
    Borrowed(Blocks<'a>, OnceLock<Buffer<Line>>),
}

/// The memory nodes that some weights are on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Home {
    #[default]
    Anywhere,
    /// The one of this rank.
    Node(usize),
    /// So many have an equal part of the panels each, in order.
    Spread(usize),
}

/// All that it takes to read packed lines, wherever they lie.
pub(crate) struct Description {
    pub source: Source,
    /// That of the source.
    pub name: ShortName,
    pub n: usize,
    pub k: usize,
    // These four are as in `Panels`.
    pub layout: Layout,
    pub blocks: usize,
    pub order: Option<Vec<u32>>,
    pub table: Table,
    /// The group of each block, if there is an `order`.
    pub groups: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    Format(Format),
    Scheme(Scheme),
}

impl Description {
    /// It has no blocks yet.
    pub fn new(source: Source, n: usize, k: usize, layout: Layout) -> Self {
        let name = match source {
            Source::Format(format) => ShortName::new(format),
            Source::Scheme(scheme) => ShortName::new(scheme),
        };
        Self {
            source,
            name,
            n,
            k,
            layout,
            blocks: 0,
            order: None,
            table: [0.0; 16],
            groups: Vec::new(),
        }
    }

    pub fn of_blocks(format: Format, n: usize, k: usize) -> Self {
        let layout = format.codec().layout;
        let blocks = if n == 0 { 0 } else { k.div_ceil(layout.block_len) };
        Self { blocks, ..Self::new(Source::Format(format), n, k, layout) }
    }

    /// All that the weights take when they are packed, or an error if kernels could not address them.
    pub fn checked_lines(&self) -> Result<usize> {
        let Self { n, k, layout, blocks, .. } = *self;
        Some(self.panel_lines())
            .filter(|_| layout.lines(blocks) < Spot::MOST_LINES || !layout.codes.are_integers())
            .and_then(|lines| {
                lines.checked_mul(n.div_ceil(PANEL_COLUMNS))?.checked_add(self.sum_lines())
            })
            .ok_or(Error::TooLarge { rows: n, cols: k })
    }

    /// The lines that come before the panels.
    pub fn sum_lines(&self) -> usize {
        let has_sums = self.blocks > 0 && self.layout.codes.are_integers();
        if has_sums { self.n.div_ceil(PANEL_COLUMNS) } else { 0 }
    }

    /// The lines that each panel takes.
    pub fn panel_lines(&self) -> usize {
        self.panels(0, &[]).panel_lines()
    }

    pub fn compact(&self) -> Option<&'static Compact> {
        match self.source {
            Source::Format(format) => format.codec().compact,
            Source::Scheme(_) => None,
        }
    }

    /// Views `lines` as the panels of so many columns.
    pub fn panels<'a>(&'a self, columns: usize, lines: &'a [Line]) -> Panels<'a> {
        let Self { layout, k, blocks, .. } = *self;
        Panels {
            layout,
            compact: self.compact(),
            k,
            blocks,
            order: self.order.as_deref(),
            table: &self.table,
            columns,
            lines,
        }
    }

    /// What a profile is told of weights that take so many bytes.
    pub fn matrix(&self, bytes: usize) -> Matrix {
        let [n, k, bytes] = [self.n, self.k, bytes].map(|size| size as u64);
        Matrix { format: self.name, n, k, bytes }
    }
}

impl<'a> Weights<'a> {
    /// Borrowed weights have only their sums.
    #[inline]
    fn lines(&self) -> &[Line] {
        match &self.storage {
            Storage::Own(all) => all.as_slice(),
            Storage::Shared(all, some) => &all.as_slice()[some.clone()],
            Storage::Borrowed(_, sums) => sums.get().map_or(&[], Buffer::as_slice),
        }
    }

    /// Those of borrowed weights have no lines.
    pub(crate) fn panels(&self) -> Panels<'_> {
        let lines = self.lines().get(self.description.sum_lines()..).unwrap_or_default();
        self.description.panels(self.n(), lines)
    }

    pub(crate) fn borrowed(&self) -> Option<Blocks<'a>> {
        if let Storage::Borrowed(blocks, _) = self.storage { Some(blocks) } else { None }
    }

    /// The sum along K of each row, padding included. It is empty unless the codes are integers.
    pub(crate) fn row_sums(&self) -> &[f32] {
        bytemuck::must_cast_slice(&self.lines()[..self.description.sum_lines()])
    }

    /// The rows of W, which are the columns of Y.
    pub fn n(&self) -> usize {
        self.description.n
    }

    /// The columns of W and of X.
    pub fn k(&self) -> usize {
        self.description.k
    }

    /// The memory that the weights take: about that of their source, with N rounded up to 16.
    ///
    /// Integer codes take four more bytes for each row. Group-wise scales are kept in the narrowest of
    /// f16, bf16 and f32 that holds them all. A zero point takes one byte, four if it is fractional,
    /// and none if all are the middle code.
    ///
    /// Of borrowed weights, it is the size of what they borrow.
    pub fn packed_bytes(&self) -> usize {
        let own = self.lines().len() * LINE_BYTES
            + self.description.order.as_deref().map_or(0, size_of_val);
        self.borrowed().map_or(own, |blocks| blocks.bytes.len())
    }

    /// Where the codes and scales lie, for calls such as `mlock`. They stay there until the
    /// weights are dropped. Small matrices share their pages with other allocations.
    pub fn as_ptr_range(&self) -> Range<*const u8> {
        let own = bytemuck::must_cast_slice(self.lines());
        self.borrowed().map_or(own, |blocks| blocks.bytes).as_ptr_range()
    }
}

impl fmt::Debug for Weights<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(if self.borrowed().is_some() { "Weights" } else { "PackedWeights" })
            .field("source", &self.description.source)
            .field("n", &self.n())
            .field("k", &self.k())
            .finish_non_exhaustive()
    }
}
