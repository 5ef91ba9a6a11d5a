//! The vector kernels, written once over [`Lanes`].
//!
//! A kernel is one of two loop nests, [`decode`] or [`prefill`], around one [`Method`]: [`int8`],
//! [`float`] or [`bf16`]. They are safe code. Everything that they call must be `#[inline(always)]`,
//! so that it is compiled inside [`Lanes::enter`], where the back end's instructions are allowed.

pub(super) mod bf16;
mod decode;
pub(super) mod float;
mod header;
pub(super) mod int8;
mod lanes;
mod macros;
mod method;
mod prefill;
mod prepare;
mod reading;
mod store;

pub(super) use lanes::{LANES, Lanes};
pub(super) use method::{Decode, Method, Prefill};
use reading::Lookahead;
pub(super) use reading::Reading;
#[cfg(target_arch = "x86_64")]
pub(super) use {
    header::load_field, macros::unroll, method::Slot, prepare::batch, store::store_sums,
};

use super::{Cpu, Kernel, Task, Tile};
use crate::Precision;

/// A stretch of these rows' activations, up to 200 KiB, stays in a 512 KiB L2 beside 128 KiB of
/// sums. Unpacking the weights again for each task then costs about 1%.
const TASK: Tile = Tile { rows: 128, panels: 16 };

/// Dequantizing to floats costs twice that share, and the float kernels prefetch their activations.
const FLOAT_TASK: Tile = Tile { rows: 256, ..TASK };

/// A kernel for few rows: it unpacks weights in registers and reads `STREAMS` panels at once.
pub(super) const fn decode_kernel<M: Decode, const ROWS: usize, const STREAMS: usize>(
    name: &'static str,
    max_rows: usize,
) -> Kernel {
    Kernel { max_rows, ..kernel::<M, ROWS>(name, STREAMS, decode::multiply::<M, ROWS, STREAMS>) }
}

/// A kernel for many rows: it unpacks weights into L1 once, for all of them.
pub(super) const fn prefill_kernel<M: Prefill, const ROWS: usize, const PANELS: usize>(
    name: &'static str,
) -> Kernel {
    Kernel {
        scratch_lines: prefill::scratch_lines::<M, PANELS>,
        ..kernel::<M, ROWS>(name, PANELS, prefill::multiply::<M, ROWS, PANELS>)
    }
}

const fn kernel<M: Method, const ROWS: usize>(
    name: &'static str,
    panels: usize,
    multiply: fn(Cpu, Task<'_>),
) -> Kernel {
    Kernel {
        name,
        backend: M::Lanes::BACKEND,
        needs: M::Lanes::NEEDS,
        takes: M::takes,
        precision: M::PRECISION,
        min_rows: |_| 0,
        max_rows: usize::MAX,
        tile: Tile { rows: ROWS, panels },
        task: if matches!(M::PRECISION, Precision::Int8) { TASK } else { FLOAT_TASK },
        row_unit: 1,
        row_words: |layout, blocks| blocks * M::block_words(layout),
        scratch_lines: |_, _| 0,
        prepare: |cpu, rows, out| prepare::prepare::<M>(cpu, rows, ROWS, out),
        multiply,
    }
}
