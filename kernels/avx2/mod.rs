//! The AVX2 back end.

mod dot;
mod lanes;

use dot::{LongNibbles, Nibbles, Words};
pub(super) use lanes::Avx2;

use super::Kernel;
use super::vector::float::{self, Float};
use super::vector::int8::{Centred, Grouped, Int8, WithOffset, WithZero};
use super::vector::{Decode, Prefill, decode_kernel, prefill_kernel};

/// A row's sums take two of the 16 registers, and unpacking in registers needs most of the rest.
const DECODE_ROWS: usize = 4;

/// With unpacked weights a fifth row fits. A sixth spills.
const PREFILL_ROWS: usize = 5;

/// Zen 3 reads memory as fast with four as with eight, and slows down with eight at M = 4.
const STREAMS: usize = 4;

/// Up to four tiles, unpacking again for each costs less than going through L1.
const DECODE_MAX_ROWS: usize = 4 * DECODE_ROWS;

/// Twelve sums, two registers of weights and one activation.
const FLOAT_PREFILL_ROWS: usize = 6;

/// Dequantizing to floats costs more, and long blocks unpack into L1 more cheaply.
const BRIEF_DECODE_MAX_ROWS: usize = 2 * DECODE_ROWS;

const fn decode<M: Decode>(name: &'static str) -> Kernel {
    decode_kernel::<M, DECODE_ROWS, STREAMS>(name, DECODE_MAX_ROWS)
}

const fn prefill<M: Prefill>(name: &'static str) -> Kernel {
    prefill_kernel::<M, PREFILL_ROWS, 1>(name)
}

const fn brief_decode<M: Decode>(name: &'static str) -> Kernel {
    Kernel { max_rows: BRIEF_DECODE_MAX_ROWS, ..decode::<M>(name) }
}

pub(crate) static KERNELS: [Kernel; 19] = [
    decode::<Int8<Nibbles, Centred>>("avx2-q4-decode"),
    prefill::<Int8<Nibbles, Centred>>("avx2-q4-prefill"),
    decode::<Int8<Nibbles, WithOffset>>("avx2-q4-offset-decode"),
    prefill::<Int8<Nibbles, WithOffset>>("avx2-q4-offset-prefill"),
    decode::<Int8<Nibbles, WithZero>>("avx2-q4-zero-decode"),
    prefill::<Int8<Nibbles, WithZero>>("avx2-q4-zero-prefill"),
    brief_decode::<Int8<LongNibbles, Grouped>>("avx2-q4-group-decode"),
    prefill::<Int8<LongNibbles, Grouped>>("avx2-q4-group-prefill"),
    decode::<Int8<Words, Centred>>("avx2-q8-decode"),
    prefill::<Int8<Words, Centred>>("avx2-q8-prefill"),
    brief_decode::<Int8<Words, Grouped>>("avx2-q8-group-decode"),
    prefill::<Int8<Words, Grouped>>("avx2-q8-group-prefill"),
    brief_decode::<Float<Avx2, float::Nibbles<true>>>("avx2-f32-q4-decode"),
    brief_decode::<Float<Avx2, float::Nibbles<false>>>("avx2-f32-q4-zero-decode"),
    brief_decode::<Float<Avx2, float::Bytes>>("avx2-f32-q8-decode"),
    brief_decode::<Float<Avx2, float::Indices>>("avx2-f32-table-decode"),
    brief_decode::<Float<Avx2, float::Bf16>>("avx2-f32-bf16-decode"),
    brief_decode::<Float<Avx2, float::F16>>("avx2-f32-f16-decode"),
    prefill_kernel::<Float<Avx2, float::Any>, FLOAT_PREFILL_ROWS, 1>("avx2-f32-prefill"),
];
