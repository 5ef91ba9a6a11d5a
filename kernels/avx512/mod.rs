//! The AVX-512 back end, with and without VNNI, and the portable model that runs its kernels on any CPU.

#[cfg(target_arch = "x86_64")]
mod bf16;
#[cfg(target_arch = "x86_64")]
mod lanes;
#[cfg(feature = "lane-model")]
mod model;
#[cfg(target_arch = "x86_64")]
mod products;

#[cfg(target_arch = "x86_64")]
pub(super) use lanes::{Avx512, Avx512Bf16, Avx512Vnni, avx512};
#[cfg(feature = "lane-model")]
pub(super) use model::Model;

use super::vector::bf16::{PackedPairs, Pairs};
use super::vector::float::float_kernels;
use super::vector::int8::int8_kernels;
use super::vector::{BlockKind, Decode, Reading, Unpack, decode_kernel, prefill_kernel};
use super::{Features, Kernel};
use crate::quant::{Codes, Layout, RUN_LEN};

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

/// What measures fastest on Zen 4, Zen 5 and Emerald Rapids. On Zen 5, two streams are a tenth
/// faster than four from memory. They are up to a quarter slower from L2,
/// where no model's weights stay between tokens.
fn reading(cpu: Features, rows: usize, blocks: BlockKind) -> Reading {
    let (is_amd, is_zen5) = (cpu.contains(Features::AMD), cpu.contains(Features::ZEN5));
    match blocks {
        BlockKind::Floats | BlockKind::Dense(_) if is_zen5 => Reading::FourNear,
        _ if is_zen5 && rows <= Reading::TWO_STREAM_ROWS => Reading::TwoNear,
        _ if is_zen5 || cpu.contains(Features::AMX_TILE) => Reading::FourNear,
        BlockKind::Dense(_) if is_amd => Reading::FourUnaided,
        BlockKind::Super if is_amd => Reading::FourFar,
        _ if is_amd && rows <= 2 => Reading::FourFar,
        _ => Reading::AllFar,
    }
}

/// Up to four tiles and a row, unpacking again for each costs less than going through L1.
const DECODE_MAX_ROWS: usize = 4 * ROWS + 1;

/// Long blocks have less else to do, so that holds for longer. This and the next three are for AMD.
const GROUP_DECODE_MAX_ROWS: usize = 6 * ROWS + 1;
const SUPER_DECODE_MAX_ROWS: usize = 8 * ROWS;

/// Dequantizing costs as much as three rows, so from the fourth tile on it is done once, into L1.
const FLOAT_DECODE_MAX_ROWS: usize = 3 * ROWS;

/// Dense weights only need widening.
const DENSE_DECODE_MAX_ROWS: usize = 6 * FLOAT_ROWS;

/// Zen 4 multiplies at half of Zen 5's pace, which leaves it more time to unpack.
const ZEN4_DECODE_MAX_ROWS: usize = 7 * ROWS + 2;
const ZEN4_GROUP_DECODE_MAX_ROWS: usize = 12 * ROWS + 2;

/// A super-block's totals take as many registers as its sums: 24 together.
const SUPER_ROWS: usize = 3;

/// Without VNNI, products need registers of their own.
const PLAIN_PANELS: usize = 3;

/// 26 KiB of Skylake's 32 KiB L1, and enough for the largest super-block of those panels.
const PLAIN_STRETCH_LINES: usize = 416;

/// Without VNNI, fewer rows go to AVX2's decode kernels. Measured on Skylake, where those keep up
/// for longer the less their codes cost to unpack.
fn plain_min_rows(_: Features, layout: Layout) -> usize {
    match layout.codes {
        Codes::Nibbles | Codes::Bytes if layout.sub_len.is_none() && layout.block_len > RUN_LEN => {
            8
        }
        Codes::Nibbles | Codes::Bytes | Codes::SixBits => 6,
        _ => 4,
    }
}

/// On Intel's CPUs `vdpbf16ps` has half the speed of f32 multiply-adds, so it never pays.
fn on_amd(cpu: Features, min_rows: usize) -> usize {
    if cpu.contains(Features::AMD) { min_rows } else { usize::MAX }
}

/// On fewer rows, rounding the weights costs more than `vdpbf16ps` saves.
fn pairs_min_rows(cpu: Features, layout: Layout) -> usize {
    on_amd(cpu, if layout.codes.bits() < 16 { 11 } else { 17 })
}

/// BF16 weights need no rounding, but on one row memory bounds the exact kernel too.
const PAIRS_DECODE_MIN_ROWS: usize = 2;
const PAIRS_DECODE_MAX_ROWS: usize = 5 * FLOAT_ROWS;

/// Intel's two vector ports leave less room for unpacking. Measured on Emerald Rapids.
fn intel_decode_max_rows(blocks: BlockKind, unpacks_cheaply: bool) -> usize {
    match blocks {
        BlockKind::Short if !unpacks_cheaply => 2 * ROWS,
        BlockKind::Short | BlockKind::Long => DECODE_MAX_ROWS,
        BlockKind::Super => 4 * ROWS,
        BlockKind::Floats => ROWS,
        BlockKind::Dense(_) => 3 * FLOAT_ROWS,
    }
}

fn amd_decode_max_rows(blocks: BlockKind, unpacks_cheaply: bool, is_zen5: bool) -> usize {
    match blocks {
        BlockKind::Short if unpacks_cheaply && !is_zen5 => ZEN4_DECODE_MAX_ROWS,
        BlockKind::Short => DECODE_MAX_ROWS,
        BlockKind::Long if !is_zen5 => ZEN4_GROUP_DECODE_MAX_ROWS,
        BlockKind::Long => GROUP_DECODE_MAX_ROWS,
        BlockKind::Super => SUPER_DECODE_MAX_ROWS,
        BlockKind::Floats => FLOAT_DECODE_MAX_ROWS,
        BlockKind::Dense(_) => DENSE_DECODE_MAX_ROWS,
    }
}

const fn decode<F: Decode>(name: &'static str) -> Kernel {
    let max_rows = |cpu: Features| {
        if cpu.contains(Features::AMD) {
            amd_decode_max_rows(F::BLOCKS, F::UNPACKS_CHEAPLY, cpu.contains(Features::ZEN5))
        } else {
            intel_decode_max_rows(F::BLOCKS, F::UNPACKS_CHEAPLY)
        }
    };
    if const { matches!(F::BLOCKS, BlockKind::Dense(_)) } {
        decode_kernel::<F, FLOAT_ROWS, STREAMS>(name, max_rows)
    } else {
        decode_kernel::<F, ROWS, STREAMS>(name, max_rows)
    }
}

const fn prefill<F: Unpack>(name: &'static str) -> Kernel {
    if const { matches!(F::BLOCKS, BlockKind::Super) } {
        prefill_kernel::<F, SUPER_ROWS, PANELS>(name)
    } else {
        prefill_kernel::<F, ROWS, PANELS>(name)
    }
}

const fn plain_prefill<F: Unpack>(name: &'static str) -> Kernel {
    Kernel { min_rows: plain_min_rows, ..prefill_kernel::<F, ROWS, PLAIN_PANELS>(name) }
}

const fn float_prefill<F: Unpack>(name: &'static str) -> Kernel {
    prefill_kernel::<F, FLOAT_ROWS, PANELS>(name)
}

/// The back end's kernels on these lanes, with names that end in `$suffix`.
macro_rules! kernels {
    ($plain:ty, $vnni:ty, $bf16:ty, $suffix:literal) => {
        &[
            int8_kernels!("avx512", $suffix, $vnni, vnni, decode),
            int8_kernels!("avx512", $suffix, $vnni, vnni, prefill),
            {
                use plain_prefill as prefill;
                int8_kernels!("avx512-bw", $suffix, $plain, plain, prefill)
            },
            &[
                Kernel {
                    min_rows: |cpu, _| on_amd(cpu, PAIRS_DECODE_MIN_ROWS),
                    max_rows: |_| PAIRS_DECODE_MAX_ROWS,
                    ..decode::<PackedPairs<$bf16>>(concat!("avx512-bf16-decode", $suffix))
                },
                Kernel {
                    min_rows: pairs_min_rows,
                    ..float_prefill::<Pairs<$bf16>>(concat!("avx512-bf16-prefill", $suffix))
                },
            ],
            float_kernels!("avx512", $suffix, $plain),
        ]
    };
}

#[cfg(target_arch = "x86_64")]
pub(crate) static KERNELS: &[&[Kernel]] = kernels!(Avx512, Avx512Vnni, Avx512Bf16, "");

/// The same kernels on the lane model. Selection never sees them.
#[cfg(all(feature = "lane-model", not(test)))]
pub(crate) static MODEL_KERNELS: &[&[Kernel]] = kernels!(Model, Model, Model, "-model");
