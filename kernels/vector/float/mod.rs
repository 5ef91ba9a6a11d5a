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

use std::marker::PhantomData;

pub(super) use prefill::add_pieces;
pub(crate) use source::{Bf16, Bytes, F16, Factors, Indices, Nibbles, Source, with_source};

use super::method::Slot;
use super::{LANES, Lanes, Method};
use crate::Precision;
use crate::activations::Calibration;
use crate::quant::Layout;

/// Values along K in a piece: a line of four-bit codes.
const PIECE_LEN: usize = 8;

/// The layouts that a float kernel takes.
pub(crate) trait Family {
    /// As [`Method::known`]. It changes every layout that is not of the family.
    fn known(layout: Layout) -> Layout;
}

/// Every layout. Once weights are unpacked, they are all alike.
pub(crate) struct Any;

impl Family for Any {
    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        layout
    }
}

pub(crate) struct Float<L, F>(PhantomData<(L, F)>);

impl<L: Lanes, F: Family> Method for Float<L, F> {
    type Lanes = L;

    const PRECISION: Precision = Precision::F32;

    fn takes(layout: Layout) -> bool {
        layout == F::known(layout)
    }

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        F::known(layout)
    }

    #[inline(always)]
    fn block_words(layout: Layout) -> usize {
        layout.block_len
    }

    #[inline(always)]
    fn prepare_block(
        _: L,
        _: Layout,
        units: &[[f32; LANES]],
        _: Option<Calibration>,
        slot: Slot<'_>,
    ) {
        let pieces: &[[u32; PIECE_LEN]] = bytemuck::must_cast_slice(units);
        let places = slot.words.as_chunks_mut().0.chunks_exact_mut(slot.height);
        for (rows, piece) in places.zip(pieces) {
            rows[slot.row] = *piece;
        }
    }
}
