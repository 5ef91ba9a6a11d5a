//! The vector kernels of attention, written once over [`Lanes`]. `scalar/attention.rs` specifies them.
//!
//! Keys and values are read where they lie, a block at a time, and the softmax is kept up to date as
//! they pass. With many queries, [`prefill`] runs the lanes across those. With few, [`decode`] runs
//! them along a head.

mod cache;
mod decode;
mod entry;
mod integers;
mod mask;
mod multiplier;
mod prefill;
mod products;
mod softmax;
mod stored;
mod sweep;

pub use entry::AttentionKernel;
pub(crate) use entry::{
    BLOCK, EXP2, HEADS_AT_ONCE, MOST_CHUNKS, MOST_ROWS, Part, States, has_integer_kernels,
    state_lines, units,
};
pub(super) use integers::InIntegers;
pub(super) use multiplier::{InF32, InPairs, Multiplier};
#[cfg(target_arch = "x86_64")]
pub(super) use {
    multiplier::{Operands, Prefetcher, Square},
    prefill::transpose,
};

use super::vector::Lanes;
use crate::types::{KernelInfo, Precision};

/// Each of four heads has `WIDTH` sums in registers: for so many keys, and then for so many units of V.
pub(super) const fn decode_kernel<L: Lanes, const WIDTH: usize>(
    name: &'static str,
) -> AttentionKernel {
    AttentionKernel {
        info: KernelInfo { name, backend: L::BACKEND, precision: Precision::F32, needs: L::NEEDS },
        decodes: true,
        scratch_lines: decode::scratch_lines,
        attend: decode::attend::<L, WIDTH>,
        finish: softmax::finish::<L>,
        write_cache: cache::write::<L>,
        multiply: Some(products::decode::<L, WIDTH>),
    }
}

pub(super) const fn prefill_kernel<M: Multiplier>(name: &'static str) -> AttentionKernel {
    let precision = M::PRECISION;
    AttentionKernel {
        info: KernelInfo { name, backend: M::BACKEND, precision, needs: M::NEEDS },
        decodes: false,
        scratch_lines: prefill::scratch_lines,
        attend: prefill::attend::<M>,
        finish: softmax::finish::<M::Lanes>,
        write_cache: cache::write::<M::Lanes>,
        multiply: if const { matches!(M::PRECISION, Precision::F32) } {
            Some(products::prefill::<M>)
        } else {
            None
        },
    }
}
