//! The AVX-512 VNNI back end, and the portable model that runs its kernels on any CPU.

#[cfg(target_arch = "x86_64")]
mod bf16;
mod dot;
#[cfg(target_arch = "x86_64")]
mod lanes;
mod model;

pub(super) use dot::Vnni;
use dot::VnniDot;
#[cfg(target_arch = "x86_64")]
pub(super) use lanes::{Avx512, Avx512Bf16, avx512};
pub(super) use model::Model;

use super::vector::bf16::Pairs;
use super::vector::float::{self, Float, Source};
use super::vector::int8::{Blocks, Centred, Grouped, Int8, WithOffset, WithZero};
use super::vector::{Reading, decode_kernel, prefill_kernel};
use super::{Features, Kernel};
use crate::Precision;

/// Half of the 32 registers, and enough chains to hide the latency of two `vpdpbusd` ports.
const TILE_VECTORS: usize = ROWS * PANELS;
const ROWS: usize = 4;
const PANELS: usize = 4;

/// 30 KiB of a 48 KiB L1, which leaves room for a tile's activations and the next packed weights.
const INT8_STRETCH_LINES: usize = 480;

/// The longest block of four panels: 32 KiB.
const FLOAT_STRETCH_LINES: usize = 512;

/// With four panels, 24 sums. The weights and one activation take five more registers.
const FLOAT_ROWS: usize = 6;

/// A prototype on Ice Lake needed eight to reach one core's memory bandwidth.
const STREAMS: usize = 8;

/// On Zen 5, two streams are a tenth faster than four from memory, but a quarter slower from L2. A
/// model with a smaller K may well stay in cache.
const TWO_STREAM_MIN_K: usize = 2048;

/// What measures fastest on Zen 4 and Zen 5.
fn reading(cpu: Features, rows: usize, k: usize, precision: Precision) -> Reading {
    if cpu.contains(Features::ZEN5) {
        let is_short = rows <= Reading::TWO_STREAM_ROWS && precision == Precision::Int8;
        if is_short && k >= TWO_STREAM_MIN_K { Reading::TwoNear } else { Reading::FourNear }
    } else if cpu.contains(Features::AMD) && rows <= 2 {
        Reading::FourFar
    } else {
        Reading::AllFar
    }
}

/// Up to four tiles, unpacking again for each costs less than going through L1.
const DECODE_MAX_ROWS: usize = 4 * ROWS;

/// Long blocks have less else to do, so that holds for longer.
const GROUP_DECODE_MAX_ROWS: usize = 6 * ROWS;

/// Dequantizing costs as much as three rows, so from the fourth tile on it is done once, into L1.
/// Dense weights, which only need widening, follow [`DECODE_MAX_ROWS`].
const FLOAT_DECODE_MAX_ROWS: usize = 3 * ROWS;

/// On fewer rows, rounding the weights costs more than `vdpbf16ps` saves.
const BF16_MIN_ROWS: usize = 8;

/// The back end's kernels on `$lanes` and `$bf16`, with names that end in `$suffix`.
macro_rules! kernels {
    ($lanes:ty, $bf16:ty, $suffix:literal) => {
        kernels!(@ $lanes, $bf16, $suffix,
            "q4": 4, Centred; "q4-offset": 4, WithOffset; "q4-zero": 4, WithZero;
            "q4-group": 4, Grouped; "q8": 8, Centred; "q8-group": 8, Grouped;
            @ "q4": float::Nibbles<true>, "q4-zero": float::Nibbles<false>, "q8": float::Bytes,
            "table": float::Indices, "bf16": float::Bf16, "f16": float::F16
        )
    };
    (@ $lanes:ty, $bf16:ty, $suffix:literal, $($name:literal: $bits:literal, $blocks:ty;)*
        @ $($float_name:literal: $source:ty),*) => {
        [
            $(
                decode_kernel::<Int8<VnniDot<$lanes, $bits>, $blocks>, ROWS, STREAMS>(
                    concat!("avx512-", $name, "-decode", $suffix),
                    if <$blocks>::ARE_SHORT { DECODE_MAX_ROWS } else { GROUP_DECODE_MAX_ROWS },
                ),
                prefill_kernel::<Int8<VnniDot<$lanes, $bits>, $blocks>, ROWS, PANELS>(
                    concat!("avx512-", $name, "-prefill", $suffix),
                ),
            )*
            Kernel {
                min_rows: |_| BF16_MIN_ROWS,
                ..prefill_kernel::<Pairs<$bf16>, FLOAT_ROWS, PANELS>(concat!("avx512-bf16-prefill", $suffix))
            },
            $(decode_kernel::<Float<$lanes, $source>, ROWS, STREAMS>(
                concat!("avx512-f32-", $float_name, "-decode", $suffix),
                if <$source>::CODES.bits() < 16 { FLOAT_DECODE_MAX_ROWS } else { DECODE_MAX_ROWS },
            ),)*
            prefill_kernel::<Float<$lanes, float::Any>, FLOAT_ROWS, PANELS>(
                concat!("avx512-f32-prefill", $suffix),
            ),
        ]
    };
}

#[cfg(target_arch = "x86_64")]
pub(crate) static KERNELS: [Kernel; 20] = kernels!(Avx512, Avx512Bf16, "");

/// The same kernels on the lane model. Selection never sees them.
pub(crate) static MODEL_KERNELS: [Kernel; 20] = kernels!(Model, Model, "-model");
