//! Packed weights: a description, and bytes that never change.
//!
//! ```text
//! lines | the sum of each row of W: a line for each panel, if the codes are integers | panel 0 | panel 1 | …
//! ```
//!
//! Activations that have a zero point need the sums.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{LINE_BYTES, Layout, Line, PANEL_COLUMNS, Panels, Scheme, Table};
use crate::profile::Matrix;
use crate::types::memory::Buffer;
use crate::types::{Format, ShortName};

/// An N × K weight matrix, repacked without loss for the kernels.
///
/// Pack once, then share it between threads and between [`Gemm`](crate::Gemm)s: one copy serves
/// every back end and precision. It owns its memory and has no stable byte layout.
pub struct PackedWeights {
    pub(crate) description: Description,
    pub(crate) lines: Lines,
}

pub(crate) enum Lines {
    Own(Buffer<Line>),
    /// Some of those of a stack of matrices.
    Shared(Arc<Buffer<Line>>, Range<usize>),
}

impl Lines {
    #[inline]
    fn as_slice(&self) -> &[Line] {
        match self {
            Self::Own(all) => all.as_slice(),
            Self::Shared(all, some) => &all.as_slice()[some.clone()],
        }
    }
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
        Self { source, name, n, k, layout, blocks: 0, order: None, table: [0.0; 16] }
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

    /// Views `lines` as the panels of so many columns.
    pub fn panels<'a>(&'a self, columns: usize, lines: &'a [Line]) -> Panels<'a> {
        let Self { layout, k, blocks, .. } = *self;
        let compact = match self.source {
            Source::Format(format) => format.codec().compact,
            Source::Scheme(_) => None,
        };
        Panels {
            layout,
            compact,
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

impl PackedWeights {
    pub(crate) fn panels(&self) -> Panels<'_> {
        let Self { description, lines } = self;
        description.panels(description.n, &lines.as_slice()[description.sum_lines()..])
    }

    /// The sum along K of each row, padding included. It is empty unless the codes are integers.
    pub(crate) fn row_sums(&self) -> &[f32] {
        bytemuck::must_cast_slice(&self.lines.as_slice()[..self.description.sum_lines()])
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
    pub fn packed_bytes(&self) -> usize {
        self.lines.as_slice().len() * LINE_BYTES
            + self.description.order.as_deref().map_or(0, size_of_val)
    }

    /// Where the packed codes and scales lie, for calls such as `mlock`. They stay there until the
    /// weights are dropped. Small matrices share their pages with other allocations.
    pub fn as_ptr_range(&self) -> Range<*const u8> {
        bytemuck::must_cast_slice(self.lines.as_slice()).as_ptr_range()
    }
}

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedWeights")
            .field("source", &self.description.source)
            .field("n", &self.n())
            .field("k", &self.k())
            .finish_non_exhaustive()
    }
}
