//! The AVX-512 back end, with and without VNNI, and the portable model that runs its kernels on any CPU.

#[cfg(target_arch = "x86_64")]
mod bf16;
#[cfg(target_arch = "x86_64")]
mod lanes;
#[cfg(feature = "lane-model")]
mod model;
#[cfg(target_arch = "x86_64")]
mod permutes;
#[cfg(target_arch = "x86_64")]
mod products;

#[cfg(target_arch = "x86_64")]
pub(super) use lanes::{Avx512, Avx512Bf16, Avx512Vnni, avx512};
#[cfg(feature = "lane-model")]
pub(super) use model::Model;

use super::Kernel;
use super::attention::{self, AttentionKernel, InF32, InIntegers, InPairs};
use super::vector::bf16::{PackedPairs, Pairs};
use super::vector::float::float_kernels;
use super::vector::int8::block::Fast;
use super::vector::int8::dot::{Quads, Words};
use super::vector::int8::int8_kernels;
use super::vector::{Decode, Method, Unpack, decode_kernel, prefill_kernel};

/// The sums take half of the 32 registers, and are enough to hide the latency of two `vpdpbusd` ports.
const MR: usize = 4;
const NR: usize = 4;

/// 24 sums. The weights and one activation take five more registers.
const FLOAT_MR: usize = 6;

/// A super-block's totals, or the partial sums of other blocks, take as many registers as the dot
/// products: 24 together. In L1, their stores would cost a tenth.
const TWO_LEVEL_MR: usize = 3;

/// Without VNNI, products need registers of their own.
const PLAIN_NR: usize = 3;

/// The most panels that decoding can read at once.
const STREAMS: usize = 8;

const fn decode<F: Decode>(name: &'static str) -> Kernel {
    if const { F::CLASS.is_dense() } {
        decode_kernel::<F, FLOAT_MR, STREAMS>(name)
    } else {
        decode_kernel::<F, MR, STREAMS>(name)
    }
}

const fn prefill<F: Unpack>(name: &'static str) -> Kernel {
    if const { F::CLASS.is_super() || F::Method::HAS_PARTIAL_SUMS } {
        prefill_kernel::<F, TWO_LEVEL_MR, NR>(name)
    } else {
        prefill_kernel::<F, MR, NR>(name)
    }
}

const fn plain_prefill<F: Unpack>(name: &'static str) -> Kernel {
    prefill_kernel::<F, MR, PLAIN_NR>(name)
}

const fn float_prefill<F: Unpack>(name: &'static str) -> Kernel {
    prefill_kernel::<F, FLOAT_MR, NR>(name)
}

/// The back end's kernels on these lanes, with names that end in `$suffix`.
macro_rules! kernels {
    ($plain:ty, $vnni:ty, $bf16:ty, $suffix:literal) => {
        &[
            &[prefill::<Fast<Quads<$vnni>>>(concat!("avx512-int8-fast", $suffix))],
            int8_kernels!("avx512", $suffix, $vnni, vnni, decode),
            int8_kernels!("avx512", $suffix, $vnni, vnni, prefill),
            {
                use plain_prefill as prefill;
                int8_kernels!("avx512-bw", $suffix, $plain, plain, prefill)
            },
            &[
                decode::<PackedPairs<$bf16>>(concat!("avx512-bf16-decode", $suffix)),
                float_prefill::<Pairs<$bf16>>(concat!("avx512-bf16-prefill", $suffix)),
            ],
            float_kernels!("avx512", $suffix, $plain),
        ]
    };
}

#[cfg(target_arch = "x86_64")]
pub(crate) const KERNELS: &[&[Kernel]] = kernels!(Avx512, Avx512Vnni, Avx512Bf16, "");

/// The same kernels on the lane model. Selection never sees them.
#[cfg(feature = "lane-model")]
pub(crate) const MODEL_KERNELS: &[&[Kernel]] = kernels!(Model, Model, Model, "-model");

/// Tiles of 24 sums for many queries, and of 16 for few.
macro_rules! attention_kernels {
    ($plain:ty, $vnni:ty, $bf16:ty, $suffix:literal) => {
        &[
            attention::decode_kernel::<$plain, 4>(concat!("avx512-attention-decode", $suffix)),
            attention::prefill_kernel::<InPairs<$bf16, 8, 3>>(concat!(
                "avx512-attention-bf16",
                $suffix
            )),
            attention::prefill_kernel::<InIntegers<$plain, Quads<$vnni>, 8, 3>>(concat!(
                "avx512-attention-int8",
                $suffix
            )),
            attention::prefill_kernel::<InIntegers<$plain, Words<$plain>, 8, 3>>(concat!(
                "avx512-bw-attention-int8",
                $suffix
            )),
            attention::prefill_kernel::<InF32<$plain, 8, 3>>(concat!(
                "avx512-attention-prefill",
                $suffix
            )),
        ]
    };
}

#[cfg(target_arch = "x86_64")]
pub(crate) const ATTENTION_KERNELS: &[AttentionKernel] =
    attention_kernels!(Avx512, Avx512Vnni, Avx512Bf16, "");

#[cfg(feature = "lane-model")]
pub(crate) const MODEL_ATTENTION_KERNELS: &[AttentionKernel] =
    attention_kernels!(Model, Model, Model, "-model");
