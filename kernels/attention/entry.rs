//! The description of an attention kernel, and the arguments of its steps.

use std::ops::Range;

use crate::kernels::{Cpu, Destination};
use crate::quant::{Line, PANEL_COLUMNS};
use crate::types::element::FloatsMut;
use crate::types::{Attention, Format, HeadProduct, Input, KernelInfo};

/// Keys are taken in blocks of so many, counted from the first of the cache. Results depend on it.
pub(crate) const BLOCK: usize = 64;

/// The most rows that a part may have, unless its kernel decodes. They share the cost of widening each
/// block, but more would push their Q and their sums out of a small L2.
pub(crate) const MOST_ROWS: usize = 144;

/// The most chunks that the keys may be cut into.
pub(crate) const MOST_CHUNKS: usize = 64;

/// The heads that a decode kernel takes at a time.
pub(crate) const HEADS_AT_ONCE: usize = 4;

/// `2^x` for `|x| ≤ ½`, highest power first. The least maximal relative error, 9 · 10⁻⁸, that gives 1 at 0.
#[expect(clippy::approx_constant, reason = "it is fitted, and not ln 2")]
pub(crate) const EXP2: [f32; 6] =
    [0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1.0];

/// Whether kernels of [`Precision::Int8`](crate::Precision::Int8) take a K in this format: blocks of
/// integers that have a scale and no offset.
pub(crate) fn has_integer_kernels(format: Format) -> bool {
    matches!(format, Format::Q8_0 | Format::Q4_0 | Format::Q5_0 | Format::Iq4Nl)
}

/// One row of the table of attention kernels. All of it is safe to call, and correct for any shape.
///
/// `attend` leaves a *state* for each row of its part: the sums of weighted values, and then a line
/// that starts with the largest logit and the sum of the weights. Logits are in base 2. `finish` merges
/// a row's states from each chunk of the keys.
pub struct AttentionKernel {
    pub(crate) info: KernelInfo,
    /// It then sums each product of a query and a key in sixteen lanes, which gives other bits.
    pub(crate) decodes: bool,
    /// For so many rows, and the sizes of a key and a value.
    pub(crate) scratch_lines: fn(rows: usize, sizes: [usize; 2]) -> usize,
    pub(crate) attend: fn(Cpu, &Attention<'_>, &Part, scratch: &mut [Line], states: &mut [Line]),
    pub(crate) finish: fn(Cpu, States<'_>, sink: Option<f32>, &mut FloatsMut<'_>, start: usize),
    /// Rounds rows, which are not empty, to a format. If it returns false it has written nothing, and
    /// leaves them to the format's own quantizer.
    pub(crate) write_cache: fn(Cpu, Format, Input<'_>, &mut [u8]) -> bool,
    /// Only kernels that round nothing have it.
    pub(crate) multiply: Option<Multiply>,
}

/// One of attention's two products by itself. Both sizes of its scratch are that of B's rows.
pub(crate) type Multiply = fn(Cpu, &HeadProduct<'_>, &Part, scratch: &mut [Line], Destination<'_>);

/// Some queries of one sequence, and the keys that they are to meet, from the start of a block on.
///
/// Its *rows* are the heads of its first token, then those of the next. Unless the kernel decodes,
/// those heads share one head of K.
#[derive(Clone)]
pub(crate) struct Part {
    pub sequence: usize,
    pub tokens: Range<usize>,
    pub heads: Range<usize>,
    pub keys: Range<usize>,
}

impl Part {
    #[inline(always)]
    pub fn row_count(&self) -> usize {
        self.tokens.len() * self.heads.len()
    }

    /// The token and the head of each row.
    #[inline(always)]
    pub fn rows(&self) -> impl Iterator<Item = (usize, usize)> {
        self.tokens.clone().flat_map(|token| self.heads.clone().map(move |head| (token, head)))
    }
}

/// The lines that so many floats take. Each is a *unit* of a row.
#[inline(always)]
pub(crate) fn units(size: usize) -> usize {
    size.div_ceil(PANEL_COLUMNS)
}

/// The lines of one state, for values of this size.
#[inline(always)]
pub(crate) fn state_lines(size: usize) -> usize {
    units(size) + 1
}

/// The states of one row, which start `step` lines apart.
#[derive(Clone, Copy)]
pub(crate) struct States<'a> {
    pub lines: &'a [Line],
    pub count: usize,
    pub step: usize,
    /// That of a value.
    pub size: usize,
}

impl<'a> States<'a> {
    /// The sums, the largest logit and the sum of the weights.
    #[inline(always)]
    pub fn get(&self, index: usize) -> (&'a [Line], f32, f32) {
        let (sums, rest) = self.lines[index * self.step..].split_at(units(self.size));
        (sums, rest[0].floats()[0], rest[0].floats()[1])
    }
}
