//! The AVX2 back end, with and without AVX-VNNI.

mod lanes;
mod products;

use lanes::reads_f32_unaided;
pub(super) use lanes::{Avx2, AvxVnni};

use super::Kernel;
use super::vector::float::float_kernels;
use super::vector::int8::int8_kernels;
use super::vector::{BlockKind, Decode, Unpack, decode_kernel, prefill_kernel};
use crate::quant::Codes;

/// A row's sums take two of the 16 registers, and unpacking in registers needs most of the rest.
const DECODE_ROWS: usize = 4;

/// Each height is compiled for each layout, and the time to build the library allows only two more.
const VNNI_DECODE_ROWS: usize = 2;

/// With unpacked weights a fifth row fits. A sixth spills.
const PREFILL_ROWS: usize = 5;

/// Zen 3 reads memory as fast with four as with eight, and slows down with eight at M = 4.
const STREAMS: usize = 4;

/// Up to here, unpacking again for each tile costs less than going through L1.
const VNNI_DECODE_MAX_ROWS: usize = 17;

/// Where each line of f32 is prefetched, the first tile waits too long for them.
const AIDED_F32_MAX_ROWS: usize = 2 * DECODE_ROWS;

/// Twelve sums, two registers of weights and one activation.
const FLOAT_PREFILL_ROWS: usize = 6;

/// The most rows to decode, and the heights below that which go to the prefill kernel.
///
/// Decoding unpacks again for each tile, and the prefill kernel has taller ones. So one's time
/// jumps where the other's does not, and the lead changes hands. Measured on Zen 3.
const fn decoded_rows<F: Decode>() -> (usize, &'static [usize]) {
    match F::BLOCKS {
        BlockKind::Dense(_) => (26, &[]),
        BlockKind::Floats => (8, &[5, 6]),
        _ if F::UNPACKS_CHEAPLY => (26, &[15, 19, 20, 23, 24, 25]),
        _ => (16, &[9, 10, 13, 14, 15]),
    }
}

const fn decode<F: Decode>(name: &'static str) -> Kernel {
    let max_rows = |cpu| match F::BLOCKS {
        BlockKind::Dense(Codes::F32) if !reads_f32_unaided(cpu) => AIDED_F32_MAX_ROWS,
        _ => decoded_rows::<F>().0,
    };
    // Dense weights have no factors to hold, which leaves registers for taller tiles.
    let kernel = if const { matches!(F::BLOCKS, BlockKind::Dense(_)) } {
        decode_kernel::<F, FLOAT_PREFILL_ROWS, STREAMS>(name, max_rows)
    } else {
        decode_kernel::<F, DECODE_ROWS, STREAMS>(name, max_rows)
    };
    Kernel { skipped_rows: decoded_rows::<F>().1, ..kernel }
}

const fn vnni_decode<F: Decode>(name: &'static str) -> Kernel {
    decode_kernel::<F, VNNI_DECODE_ROWS, STREAMS>(name, |_| VNNI_DECODE_MAX_ROWS)
}

const fn prefill<F: Unpack>(name: &'static str) -> Kernel {
    prefill_kernel::<F, PREFILL_ROWS, 1>(name)
}

const fn float_prefill<F: Unpack>(name: &'static str) -> Kernel {
    prefill_kernel::<F, FLOAT_PREFILL_ROWS, 1>(name)
}

pub(crate) static KERNELS: &[&[Kernel]] = &[
    {
        use vnni_decode as decode;
        int8_kernels!("avx2-vnni", "", AvxVnni, vnni, decode)
    },
    int8_kernels!("avx2-vnni", "", AvxVnni, vnni, prefill),
    int8_kernels!("avx2", "", Avx2, plain, decode),
    int8_kernels!("avx2", "", Avx2, plain, prefill),
    float_kernels!("avx2", "", Avx2),
];
