//! The AVX2 back end, with and without AVX-VNNI.

mod lanes;
mod products;

pub(super) use lanes::{Avx2, AvxVnni};

use super::Kernel;
use super::vector::float::float_kernels;
use super::vector::int8::int8_kernels;
use super::vector::{BlockKind, Decode, Unpack, decode_kernel, prefill_kernel};

/// A row's sums take two of the 16 registers, and unpacking in registers needs most of the rest.
const DECODE_ROWS: usize = 4;

/// Each height is compiled for each layout, and the time to build the library allows only two more.
const VNNI_DECODE_ROWS: usize = 2;

/// With unpacked weights a fifth row fits. A sixth spills.
const PREFILL_ROWS: usize = 5;

/// Zen 3 reads memory as fast with four as with eight, and slows down with eight at M = 4.
const STREAMS: usize = 4;

/// Up to four tiles and a row, unpacking again for each costs less than going through L1.
const DECODE_MAX_ROWS: usize = 4 * DECODE_ROWS + 1;

/// That holds for longer where a mask or a shift is all the unpacking. Zen 2 and Skylake agree.
const CHEAP_DECODE_MAX_ROWS: usize = 6 * DECODE_ROWS + 2;

/// Twelve sums, two registers of weights and one activation.
const FLOAT_PREFILL_ROWS: usize = 6;

/// Dequantizing to floats costs more. So does waiting for f32, which only the first tile fetches.
const FLOAT_DECODE_MAX_ROWS: usize = 2 * DECODE_ROWS;

/// Sixteen-bit floats only need widening.
const WIDENING_DECODE_MAX_ROWS: usize = 4 * FLOAT_PREFILL_ROWS;

const fn decode<F: Decode>(name: &'static str) -> Kernel {
    let max_rows = |_| match F::BLOCKS {
        BlockKind::Dense if F::UNPACKS_CHEAPLY => WIDENING_DECODE_MAX_ROWS,
        BlockKind::Floats | BlockKind::Dense => FLOAT_DECODE_MAX_ROWS,
        _ if F::UNPACKS_CHEAPLY => CHEAP_DECODE_MAX_ROWS,
        _ => DECODE_MAX_ROWS,
    };
    // Dense weights have no factors to hold, which leaves registers for taller tiles.
    if const { matches!(F::BLOCKS, BlockKind::Dense) } {
        decode_kernel::<F, FLOAT_PREFILL_ROWS, STREAMS>(name, max_rows)
    } else {
        decode_kernel::<F, DECODE_ROWS, STREAMS>(name, max_rows)
    }
}

const fn vnni_decode<F: Decode>(name: &'static str) -> Kernel {
    decode_kernel::<F, VNNI_DECODE_ROWS, STREAMS>(name, |_| DECODE_MAX_ROWS)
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
