//! The vector kernels, written once over [`Lanes`].
//!
//! A kernel is one of two loop nests, [`decode`] or [`prefill`], around one [`Method`]: [`int8`]
//! or [`float`]. They are safe code. Everything that they call must be `#[inline(always)]`, so
//! that it is compiled inside [`Lanes::enter`], where the back end's instructions are allowed.

mod decode;
pub(super) mod float;
mod header;
pub(super) mod int8;
mod lanes;
mod macros;
mod method;
mod prefill;
mod prepare;
mod store;

pub(super) use lanes::{LANES, Lanes};
pub(super) use method::{Decode, Method, Prefill};

use super::{Cpu, Kernel, Task, Tile};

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
        max_rows: usize::MAX,
        tile: Tile { rows: ROWS, panels },
        block_words: M::block_words,
        scratch_lines: |_, _| 0,
        prepare: |cpu, rows, out| prepare::prepare::<M>(cpu, rows, ROWS, out),
        multiply,
    }
}
