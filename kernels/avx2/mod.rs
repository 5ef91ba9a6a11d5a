//! The AVX2 back end, with and without AVX-VNNI.

mod lanes;
mod products;

pub(super) use lanes::{Avx2, AvxVnni};

use super::Kernel;
use super::attention::{self, AttentionKernel, InF32, InIntegers};
use super::vector::float::float_kernels;
use super::vector::int8::block::Fast;
use super::vector::int8::dot::{Quads, Words};
use super::vector::int8::int8_kernels;
use super::vector::{Decode, Unpack, decode_kernel, prefill_kernel};

/// A row's sums take two of the 16 registers, and unpacking in registers needs most of the rest.
const DECODE_MR: usize = 4;

/// Each height is compiled for each layout, and the time to build the library allows only two more.
const VNNI_DECODE_MR: usize = 2;

/// With unpacked weights a fifth row fits. A sixth spills.
const PREFILL_MR: usize = 5;

/// Twelve sums, two registers of weights and one activation.
const FLOAT_MR: usize = 6;

/// The most panels that decoding can read at once.
const STREAMS: usize = 4;

const fn decode<F: Decode>(name: &'static str) -> Kernel {
    // Dense weights have no factors to hold, which leaves registers for taller tiles.
    if const { F::CLASS.is_dense() } {
        decode_kernel::<F, FLOAT_MR, STREAMS>(name)
    } else {
        decode_kernel::<F, DECODE_MR, STREAMS>(name)
    }
}

const fn vnni_decode<F: Decode>(name: &'static str) -> Kernel {
    decode_kernel::<F, VNNI_DECODE_MR, STREAMS>(name)
}

const fn prefill<F: Unpack>(name: &'static str) -> Kernel {
    prefill_kernel::<F, PREFILL_MR, 1>(name)
}

const fn float_prefill<F: Unpack>(name: &'static str) -> Kernel {
    prefill_kernel::<F, FLOAT_MR, 1>(name)
}

pub(crate) const KERNELS: &[&[Kernel]] = &[
    &[prefill::<Fast<Quads<AvxVnni>>>("avx2-vnni-int8-fast")],
    {
        use vnni_decode as decode;
        int8_kernels!("avx2-vnni", "", AvxVnni, vnni, decode)
    },
    int8_kernels!("avx2-vnni", "", AvxVnni, vnni, prefill),
    int8_kernels!("avx2", "", Avx2, plain, decode),
    int8_kernels!("avx2", "", Avx2, plain, prefill),
    float_kernels!("avx2", "", Avx2),
];

/// All keep sums in eight registers.
pub(crate) const ATTENTION_KERNELS: &[AttentionKernel] = &[
    attention::decode_kernel::<Avx2, 1>("avx2-attention-decode"),
    attention::prefill_kernel::<InIntegers<Avx2, Quads<AvxVnni>, 4, 1>>("avx2-vnni-attention-int8"),
    attention::prefill_kernel::<InIntegers<Avx2, Words<Avx2>, 4, 1>>("avx2-attention-int8"),
    attention::prefill_kernel::<InF32<Avx2, 4, 1>>("avx2-attention-prefill"),
];
