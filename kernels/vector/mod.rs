//! The `Int8` kernel bodies, written once over [`Lanes`] and [`Dot`].
//!
//! They are safe code. Everything that a body calls must be `#[inline(always)]`, so that it is
//! compiled inside [`Lanes::enter`], where the back end's instructions are allowed.

mod activations;
mod decode;
mod lanes;
mod prefill;
mod store;
mod tile;
mod unpack;

pub(super) use lanes::{Dot, LANES, Lanes};
use lanes::{Floats, Ints};

use super::{Cpu, Kernel, Task, Tile};
use crate::Precision;

/// A kernel for few rows: it unpacks weights in registers and reads `STREAMS` panels at once.
pub(super) const fn decode_kernel<D: Dot, const ROWS: usize, const STREAMS: usize>(
    name: &'static str,
    max_rows: usize,
) -> Kernel {
    Kernel { max_rows, ..kernel::<D, ROWS>(name, STREAMS, decode::multiply::<D, ROWS, STREAMS>) }
}

/// A kernel for many rows: it unpacks weights into L1 once, for all of them.
pub(super) const fn prefill_kernel<D: Dot, const ROWS: usize, const PANELS: usize>(
    name: &'static str,
) -> Kernel {
    Kernel {
        scratch_lines: prefill::scratch_lines::<D::Lanes, PANELS>,
        ..kernel::<D, ROWS>(name, PANELS, prefill::multiply::<D, ROWS, PANELS>)
    }
}

const fn kernel<D: Dot, const ROWS: usize>(
    name: &'static str,
    panels: usize,
    multiply: fn(Cpu, Task<'_>),
) -> Kernel {
    Kernel {
        name,
        backend: D::Lanes::BACKEND,
        needs: D::Lanes::NEEDS,
        layout: Some(D::LAYOUT),
        precision: Precision::Int8,
        max_rows: usize::MAX,
        tile: Tile { rows: ROWS, panels },
        block_words: activations::block_words::<D>(),
        scratch_lines: |_, _| 0,
        prepare: activations::prepare::<D, ROWS>,
        multiply,
    }
}
