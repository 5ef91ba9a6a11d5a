//! The AMX back end: one loop nest, [`nest`], around [`int8`], [`super_block`] or [`bf16`].
//!
//! A kernel keeps 2 × 2 tiles of sums: 32 rows of X by a *pair* of panels. It takes K a *step* at
//! a time. Vector work goes through [`TileLanes`], so the kernels also run on the lane model.

mod bf16;
mod chores;
mod int8;
mod lanes;
mod method;
#[cfg(feature = "lane-model")]
mod model;
mod nest;
mod prepare;
mod probe;
mod store;
mod super_block;
mod tiles;

use bf16::Bf16;
use int8::{Exact, Extra, Int8, Offset, Operands, Plain, Power, Rescaled, Short, Zero};
pub(super) use lanes::TileLanes;
use method::TileMethod;
pub(crate) use probe::multiplies_correctly;
use super_block::SuperBlock;
use tiles::{FullInt8, HalfInt8, TILE_M};

use super::avx512::{Avx512Bf16, Avx512Vnni};
use super::vector::Lanes;
use super::{Features, Kernel, Tile};
use crate::quant::{Codes, Layout};
use crate::{Backend, Precision};

/// The rows and the panels of 2 × 2 tiles.
const ROWS: usize = 2 * TILE_M;
const PANELS: usize = 2;

/// Weights are unpacked once for this many rows. The sums, 512 KiB, and two stretches of X, up to
/// 320 KiB each, stay in a 2 MiB L2.
const TASK: Tile = Tile { rows: 512, panels: 16 };

/// The rows from which tiles measure ahead of what would run instead, with weights from memory.
/// Tiles need all weights unpacked, and short blocks spend most of their time on rescaling.
fn min_rows(precision: Precision, layout: Layout) -> usize {
    let extra = Exact::blocks(layout).map(|(_, extra)| extra);
    let is_plain = matches!(layout.codes, Codes::Nibbles | Codes::Bytes);
    match (precision, layout.block_len) {
        (Precision::Bf16, _) if layout.codes.are_integers() || layout.codes == Codes::Bf16 => 5,
        (Precision::Bf16, _) => 7,
        (Precision::Int8Fast, 64) => 33,
        (Precision::Int8Fast, 32) if layout.codes == Codes::Bytes => 17,
        (Precision::Int8Fast, _) => 9,
        (_, 16) => 64,
        (_, 32) if extra == Some(Extra::Power) => 48,
        (_, 32) if extra == Some(Extra::Zero) || !is_plain => 24,
        (_, 128) => 7,
        _ => 9,
    }
}

const fn kernel<M: TileMethod>(name: &'static str) -> Kernel {
    let mut needs = M::Lanes::NEEDS.with(Features::TILES_CHECKED);
    if matches!(M::PRECISION, Precision::Bf16) {
        needs = needs.with(Features::AMX_BF16);
    }
    Kernel {
        name,
        backend: Backend::Amx,
        needs,
        takes: M::takes,
        precision: M::PRECISION,
        min_rows: |_, layout| min_rows(M::PRECISION, layout),
        max_rows: |_| usize::MAX,
        skipped_rows: &[],
        tile: Tile { rows: ROWS, panels: PANELS },
        narrowest: |_| PANELS,
        task: TASK,
        row_unit: TILE_M,
        row_words: prepare::row_words::<M>,
        scratch_lines: nest::scratch_lines::<M>,
        prepare: prepare::prepare::<M>,
        multiply: nest::multiply::<M>,
    }
}

/// The back end's kernels on `$lanes` and `$bf16`, with names that end in `$suffix`.
macro_rules! kernels {
    ($lanes:ty, $bf16:ty, $suffix:literal) => {
        [
            kernel::<Int8<$lanes, Rescaled, Plain, FullInt8, 1>>(concat!("amx-int8-fast", $suffix)),
            kernel::<Int8<$lanes, Exact, Short, HalfInt8, 2>>(concat!("amx-int8-32", $suffix)),
            kernel::<Int8<$lanes, Exact, Short, FullInt8, 2>>(concat!("amx-int8-64", $suffix)),
            kernel::<Int8<$lanes, Exact, Plain, FullInt8, 2>>(concat!("amx-int8-64-wide", $suffix)),
            kernel::<Int8<$lanes, Exact, Plain, FullInt8, 1>>(concat!("amx-int8-128", $suffix)),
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

pub(crate) static KERNELS: &[Kernel] = &kernels!(Avx512Vnni, Avx512Bf16, "");

/// The same tile instructions, with the vector work on the lane model. Selection never sees them.
#[cfg(all(feature = "lane-model", not(test)))]
pub(crate) static MODEL_KERNELS: &[Kernel] =
    &kernels!(super::avx512::Model, super::avx512::Model, "-model");
