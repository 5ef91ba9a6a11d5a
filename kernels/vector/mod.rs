//! The vector kernels, written once over [`Lanes`].
//!
//! A kernel is one of two loop nests, [`decode`] or [`prefill`], around one [`Method`]: [`int8`],
//! [`float`] or [`bf16`]. They are safe code. Everything that they call must be `#[inline(always)]`,
//! so that it is compiled inside [`Lanes::enter`], where the back end's instructions are allowed.

pub(super) mod bf16;
pub(super) mod codes;
mod decode;
pub(super) mod expand;
pub(super) mod float;
mod header;
pub(super) mod int8;
mod lanes;
mod macros;
mod method;
mod prefetch;
mod prefill;
mod prepare;
#[cfg(target_arch = "x86_64")]
pub(super) mod repack;
#[cfg(target_arch = "x86_64")]
pub(super) mod repack_groups;
mod store;

pub(super) use lanes::{LANES, Lanes};
pub(super) use macros::{unroll, with_height};
pub(super) use method::{Decode, Family, Method, Unpack};
use prefetch::Prefetcher;
pub(super) use prefetch::prefetch;
#[cfg(target_arch = "x86_64")]
pub(super) use {
    header::{load_correction, load_field, load_sub_offsets, split_power},
    method::{Block, RowWords},
    prepare::BlockReader,
    store::{NO_BIAS, store_sums},
};

use super::{Cpu, Kernel, Task};
use crate::quant::Layout;
use crate::types::KernelInfo;

/// A kernel for few rows: it unpacks weights in registers and reads `STREAMS` panels at once.
pub(super) const fn decode_kernel<F: Decode, const MR: usize, const STREAMS: usize>(
    name: &'static str,
) -> Kernel {
    Kernel {
        decodes: Some(F::CLASS),
        span: decode::span::<F, MR>(),
        prepare: |cpu, rows, out, lists| {
            prepare::prepare::<F::Method>(cpu, rows, [MR, decode::span::<F, MR>()], out, lists)
        },
        narrowest: decode::fewest_streams::<F>,
        ..kernel::<F, MR, STREAMS>(name, decode::multiply::<F, MR, STREAMS>)
    }
}

/// A kernel for many rows: it unpacks weights into L1 once, for all of them.
pub(super) const fn prefill_kernel<F: Unpack, const MR: usize, const NR: usize>(
    name: &'static str,
) -> Kernel {
    let multiply: fn(Cpu, Task<'_>) =
        |cpu, task| prefill::multiply::<F::Method, MR, NR>(cpu, task, F::unpack::<NR>);
    Kernel {
        scratch_lines: prefill::scratch_lines::<F::Method, MR, NR>,
        row_unit: if F::Method::PADS { MR } else { 1 },
        ..kernel::<F, MR, NR>(name, multiply)
    }
}

const fn kernel<F: Family, const MR: usize, const NR: usize>(
    name: &'static str,
    multiply: fn(Cpu, Task<'_>),
) -> Kernel {
    Kernel {
        info: KernelInfo {
            name,
            backend: F::Lanes::BACKEND,
            precision: F::Method::PRECISION,
            needs: F::Lanes::NEEDS,
        },
        takes: F::takes,
        decodes: None,
        mr: MR,
        span: MR,
        nr: NR,
        narrowest: whole_tile::<NR>,
        row_unit: 1,
        row_words: row_words::<F::Method>,
        scratch_lines: no_scratch,
        expand: Some(F::Lanes::EXPAND),
        prepare: |cpu, rows, out, lists| {
            prepare::prepare::<F::Method>(cpu, rows, [MR; 2], out, lists)
        },
        multiply,
    }
}

// As closures, these would be compiled again for each kernel.
fn whole_tile<const NR: usize>(_: usize) -> usize {
    NR
}

fn no_scratch(_: Layout, _: usize, _: usize, _: usize) -> usize {
    0
}

fn row_words<M: Method>(layout: Layout, blocks: usize) -> usize {
    let own = M::known(layout);
    (blocks * layout.block_len).div_ceil(own.block_len) * M::block_words(own)
}
