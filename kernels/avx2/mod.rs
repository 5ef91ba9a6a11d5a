//! The AVX2 back end.

mod dot;
mod lanes;

use dot::{Nibbles, Words};
pub(super) use lanes::Avx2;

use super::Kernel;
use super::vector::{decode_kernel, prefill_kernel};

/// A row's sums take two of the 16 registers, and unpacking in registers needs most of the rest.
const DECODE_ROWS: usize = 4;

/// With unpacked weights a fifth row fits. A sixth spills.
const PREFILL_ROWS: usize = 5;

/// Zen 3 reads memory as fast with four as with eight, and slows down with eight at M = 4.
const STREAMS: usize = 4;

/// Up to four tiles, unpacking again for each costs less than going through L1.
const DECODE_MAX_ROWS: usize = 4 * DECODE_ROWS;

pub(crate) static KERNELS: [Kernel; 6] = [
    decode_kernel::<Nibbles<false>, DECODE_ROWS, STREAMS>("avx2-q4-decode", DECODE_MAX_ROWS),
    prefill_kernel::<Nibbles<false>, PREFILL_ROWS, 1>("avx2-q4-prefill"),
    decode_kernel::<Nibbles<true>, DECODE_ROWS, STREAMS>("avx2-q4-offset-decode", DECODE_MAX_ROWS),
    prefill_kernel::<Nibbles<true>, PREFILL_ROWS, 1>("avx2-q4-offset-prefill"),
    decode_kernel::<Words, DECODE_ROWS, STREAMS>("avx2-q8-decode", DECODE_MAX_ROWS),
    prefill_kernel::<Words, PREFILL_ROWS, 1>("avx2-q8-prefill"),
];
