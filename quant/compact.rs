//! Weights that no [`Layout`] holds in about their own room. Their panels stay close to the source,
//! and a task *expands* the few that it is about to use into its scratch, where any kernel reads them.

use super::{Codebook, Layout, Line, SUPER_BLOCK_LEN};

/// The most lines that [`SUPER_BLOCK_LEN`] values of a panel expand to.
pub(super) const MAX_EXPANDED_LINES: usize = 37;

/// How a panel holds each [`SUPER_BLOCK_LEN`] values.
pub(crate) enum Compact {
    Codebook(Codebook),
    /// A line with TQ1_0's f16 scales in each half, then its 52 bytes of digits, four to a lane.
    Digits {
        /// As [`Compact::expand_column`].
        expand: fn(from: &[Line], column: usize, to: &mut [Line]),
    },
}

impl Compact {
    #[inline(always)]
    pub const fn lines(&self) -> usize {
        match self {
            Self::Codebook(book) => book.lines(),
            Self::Digits { .. } => 14,
        }
    }

    /// What those expand to.
    #[inline(always)]
    pub const fn expanded_lines(layout: Layout) -> usize {
        layout.lines(SUPER_BLOCK_LEN / layout.block_len)
    }

    /// The slow, plain way, into lines of zeros.
    pub(super) fn expand_column(&self, from: &[Line], column: usize, to: &mut [Line]) {
        match self {
            Self::Codebook(book) => book.expand_column(from, column, to),
            Self::Digits { expand } => expand(from, column, to),
        }
    }
}
