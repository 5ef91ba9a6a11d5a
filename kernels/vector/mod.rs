//! The vector kernels, written once over [`Lanes`].
//!
//! A kernel is one of two loop nests, [`decode`] or [`prefill`], around one [`Method`]: [`int8`],
//! [`float`] or [`bf16`]. They are safe code. Everything that they call must be `#[inline(always)]`,
//! so that it is compiled inside [`Lanes::enter`], where the back end's instructions are allowed.

pub(super) mod bf16;
pub(super) mod codes;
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
mod turn;

pub(super) use lanes::{LANES, Lanes};
pub(super) use method::{BlockKind, Decode, Family, Method, Prefill, Unpack};
use reading::Lookahead;
pub(super) use reading::Reading;
#[cfg(target_arch = "x86_64")]
pub(super) use {
    header::{load_field, split_power},
    macros::unroll,
    method::{Block, Slot},
    prepare::Walker,
    store::store_sums,
};

use super::{Cpu, Features, Kernel, Task, Tile};
use crate::Precision;
use crate::quant::Layout;

/// A stretch of these rows' activations, up to 200 KiB, stays in a 512 KiB L2 beside 128 KiB of
/// sums. Unpacking the weights again for each task then costs about 1%.
const TASK: Tile = Tile { rows: 128, panels: 16 };

/// Dequantizing to floats costs twice that share, and the float kernels prefetch their activations.
const FLOAT_TASK: Tile = Tile { rows: 256, ..TASK };

/// A kernel for few rows: it unpacks weights in registers and reads `STREAMS` panels at once.
pub(super) const fn decode_kernel<F: Decode, const ROWS: usize, const STREAMS: usize>(
    name: &'static str,
    max_rows: fn(Features) -> usize,
) -> Kernel {
    Kernel {
        max_rows,
        narrowest: decode::fewest_streams::<F::Method>,
        ..kernel::<F, ROWS, STREAMS>(name, decode::multiply::<F, ROWS, STREAMS>)
    }
}

/// A kernel for many rows: it unpacks weights into L1 once, for all of them.
pub(super) const fn prefill_kernel<F: Unpack, const ROWS: usize, const PANELS: usize>(
    name: &'static str,
) -> Kernel {
    let multiply: fn(Cpu, Task<'_>) =
        |cpu, task| prefill::multiply::<F::Method, ROWS, PANELS>(cpu, task, F::unpack::<PANELS>);
    Kernel {
        scratch_lines: prefill::scratch_lines::<F::Method, ROWS, PANELS>,
        row_unit: if F::Method::PADS { ROWS } else { 1 },
        ..kernel::<F, ROWS, PANELS>(name, multiply)
    }
}

const fn kernel<F: Family, const ROWS: usize, const PANELS: usize>(
    name: &'static str,
    multiply: fn(Cpu, Task<'_>),
) -> Kernel {
    Kernel {
        name,
        backend: F::Lanes::BACKEND,
        needs: F::Lanes::NEEDS,
        takes: |layout| layout == F::known(layout),
        precision: F::Method::PRECISION,
        min_rows: any_rows,
        max_rows: no_limit,
        skipped_rows: &[],
        tile: Tile { rows: ROWS, panels: PANELS },
        narrowest: whole_tile::<PANELS>,
        task: if matches!(F::Method::PRECISION, Precision::Int8) { TASK } else { FLOAT_TASK },
        row_unit: 1,
        row_words: row_words::<F::Method>,
        scratch_lines: no_scratch,
        prepare: prepare::prepare::<F::Method, ROWS>,
        multiply,
    }
}

// As closures, these would be compiled again for each kernel.
fn any_rows(_: Features, _: Layout) -> usize {
    0
}

fn no_limit(_: Features) -> usize {
    usize::MAX
}

fn whole_tile<const PANELS: usize>(_: usize) -> usize {
    PANELS
}

fn no_scratch(_: usize, _: usize) -> usize {
    0
}

fn row_words<M: Method>(layout: Layout, blocks: usize) -> usize {
    blocks * M::block_words(layout)
}
