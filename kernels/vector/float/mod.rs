//! [`Precision::F32`]: exact weights, and one multiply-add for each of them in K order.
//!
//! Every weight is dequantized before it meets an activation. Taking the scale and the zero point
//! out of the sum would save an instruction, but could overflow or cancel where the product of X
//! and W does not.
//!
//! A block of a tile's X, and a block of unpacked weights, are cut into *pieces* of eight along K:
//!
//! ```text
//! X       | piece 0: row 0, row 1, … | piece 1: row 0, row 1, … | …
//! weights | k0: panel 0, panel 1, … | k1: panel 0, panel 1, … | …           one line each
//! ```

mod decode;
mod prefill;
mod source;
mod table;

use std::marker::PhantomData;

pub(super) use prefill::{add_pieces, for_each_unit, load_totals, store_totals};
pub(crate) use source::{
    Bf16, Bytes, Expanded, F16, F32, Factors, Indices, Nibbles, Source, with_source,
};
pub(crate) use table::float_kernels;

use super::method::{Block, Slot};
use super::{BlockKind, Family, Lanes, Method};
use crate::Precision;
use crate::quant::{Layout, SUPER_BLOCK_LEN};

/// Values along K in a piece: a line of four-bit codes.
const PIECE_LEN: usize = 8;

/// Half of a super-block: four panels of a whole one would not fit in L1.
const MAX_BLOCK_LEN: usize = SUPER_BLOCK_LEN / 2;

/// The blocks of any layout, as the float methods take them.
#[inline(always)]
pub(super) fn cut(layout: Layout) -> Layout {
    Layout { block_len: layout.block_len.min(MAX_BLOCK_LEN), ..layout }
}

/// The method, and the family of every layout: once weights are unpacked, they are all alike.
pub(crate) struct Float<L>(PhantomData<L>);

/// The layouts that `S` dequantizes.
pub(crate) struct FloatOf<L, S>(PhantomData<(L, S)>);

impl<L: Lanes> Family for Float<L> {
    type Lanes = L;
    type Method = Self;

    const BLOCKS: BlockKind = BlockKind::Floats;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        layout
    }
}

impl<L: Lanes, S: Source> Family for FloatOf<L, S> {
    type Lanes = L;
    type Method = Float<L>;

    const BLOCKS: BlockKind =
        if S::CODES.bits() < 16 { BlockKind::Floats } else { BlockKind::Dense(S::CODES) };

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        S::known(layout)
    }
}

impl<L: Lanes> Method for Float<L> {
    type Lanes = L;

    const PRECISION: Precision = Precision::F32;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        cut(layout)
    }

    #[inline(always)]
    fn block_words(layout: Layout) -> usize {
        layout.block_len
    }

    #[inline(always)]
    fn prepare_block(_: L, _: i32, Block { units, .. }: Block<'_>, slot: Slot<'_>) {
        let pieces: &[[u32; PIECE_LEN]] = bytemuck::must_cast_slice(units);
        let places = slot.words.as_chunks_mut().0.chunks_exact_mut(slot.height);
        for (rows, piece) in places.zip(pieces) {
            rows[slot.row] = *piece;
        }
    }
}
