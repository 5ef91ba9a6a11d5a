//! The AMX back end: one loop nest, [`nest`], around [`int8`], [`super_block`] or [`bf16`].
//!
//! A kernel keeps 2 × 2 tiles of sums: 32 rows of X by a *pair* of panels. It takes K a *step* at
//! a time. Vector work goes through [`TileLanes`], so the kernels also run on the lane model.
//!
//! While tiles are in use, 512-bit multiply-adds and conversions have one port instead of two.
//! Rescaling a block of 32 then takes longer than its tile product, which is only half full.

mod attention;
mod bf16;
mod int8;
mod lanes;
mod method;
#[cfg(feature = "lane-model")]
mod model;
mod nest;
mod prefetch;
mod prepare;
mod probe;
mod store;
mod super_block;
mod tiles;

use attention::OnTiles;
use bf16::Bf16;
use int8::{Exact, Int8, Offset, Plain, Power, Rescaled, Zero};
pub(super) use lanes::TileLanes;
use method::TileMethod;
pub(crate) use probe::multiplies_correctly;
use super_block::SuperBlock;
use tiles::{FullInt8, HalfInt8, MR, NR, TILE_M};

use super::Kernel;
use super::attention::{AttentionKernel, prefill_kernel};
use super::avx512::{Avx512Bf16, Avx512Vnni};
use super::vector::Lanes;
use crate::types::{Backend, Features, KernelInfo, Precision};

const fn kernel<M: TileMethod>(name: &'static str) -> Kernel {
    let mut needs = M::Lanes::NEEDS.with(Features::TILES_CHECKED);
    if matches!(M::PRECISION, Precision::Bf16) {
        needs = needs.with(Features::AMX_BF16);
    }
    Kernel {
        info: KernelInfo { name, backend: Backend::Amx, precision: M::PRECISION, needs },
        takes: M::takes,
        decodes: None,
        mr: MR,
        span: MR,
        nr: NR,
        narrowest: |_| NR,
        row_unit: TILE_M,
        row_words: prepare::row_words::<M>,
        scratch_lines: nest::scratch_lines::<M>,
        expand: Some(M::Lanes::EXPAND),
        prepare: prepare::prepare::<M>,
        multiply: nest::multiply::<M>,
    }
}

/// The back end's kernels on `$lanes` and `$bf16`, with names that end in `$suffix`.
macro_rules! kernels {
    ($lanes:ty, $bf16:ty, $suffix:literal) => {
        [
            kernel::<Int8<$lanes, Rescaled, Plain, FullInt8, 1, 4>>(concat!(
                "amx-int8-fast",
                $suffix
            )),
            kernel::<Int8<$lanes, Exact, Plain, HalfInt8, 2>>(concat!("amx-int8-32", $suffix)),
            kernel::<Int8<$lanes, Exact, Plain, FullInt8, 2>>(concat!("amx-int8-64", $suffix)),
            kernel::<Int8<$lanes, Exact, Plain, FullInt8, 1>>(concat!("amx-int8-128", $suffix)),
            kernel::<Int8<$lanes, Exact, Plain, FullInt8, 1, 4>>(concat!(
                "amx-int8-256-row",
                $suffix
            )),
            kernel::<Int8<$lanes, Exact, Zero, FullInt8, 1, 4>>(concat!(
                "amx-int8-256-row-zero",
                $suffix
            )),
            kernel::<Int8<$lanes, Exact, Offset, HalfInt8, 2>>(concat!(
                "amx-int8-32-offset",
                $suffix
            )),
            kernel::<Int8<$lanes, Exact, Zero, FullInt8, 2>>(concat!("amx-int8-64-zero", $suffix)),
            kernel::<Int8<$lanes, Exact, Zero, FullInt8, 1>>(concat!("amx-int8-128-zero", $suffix)),
            kernel::<Int8<$lanes, Exact, Power, HalfInt8, 2>>(concat!(
                "amx-int8-32-power",
                $suffix
            )),
            kernel::<SuperBlock<$lanes, 0>>(concat!("amx-int8-256", $suffix)),
            kernel::<SuperBlock<$lanes, 4>>(concat!("amx-int8-256-8-offsets", $suffix)),
            kernel::<SuperBlock<$lanes, 8>>(concat!("amx-int8-256-16-offsets", $suffix)),
            kernel::<Bf16<$bf16>>(concat!("amx-bf16", $suffix)),
        ]
    };
}

pub(crate) const KERNELS: &[Kernel] = &kernels!(Avx512Vnni, Avx512Bf16, "");

/// The same tile instructions, with the vector work on the lane model. Selection never sees them.
#[cfg(feature = "lane-model")]
pub(crate) const MODEL_KERNELS: &[Kernel] =
    &kernels!(super::avx512::Model, super::avx512::Model, "-model");

pub(crate) const ATTENTION_KERNELS: &[AttentionKernel] =
    &[prefill_kernel::<OnTiles<Avx512Bf16>>("amx-attention")];

#[cfg(feature = "lane-model")]
pub(crate) const MODEL_ATTENTION_KERNELS: &[AttentionKernel] =
    &[prefill_kernel::<OnTiles<super::avx512::Model>>("amx-attention-model")];
