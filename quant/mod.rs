//! Weight formats, the packed layouts that they share, and the repackers between the two.

#![forbid(unsafe_code)]

mod block;
mod blocks;
mod codebook;
mod codebook_codec;
mod codec;
mod codes;
mod compact;
pub(crate) mod e4m3;
mod experts;
mod fit;
mod formats;
pub(crate) mod grouped;
mod header;
mod layout;
mod line;
mod moves;
mod panels;
mod planes;
mod round;
mod scheme;
mod weights;

pub(crate) use blocks::Blocks;
pub(crate) use codebook::Codebook;
pub(crate) use codec::Quantize;
pub(crate) use codes::{Bits, Codes, Levels, RUN_LEN, RUN_QUADS};
pub(crate) use compact::Compact;
pub use experts::Expert;
pub(crate) use experts::Experts;
pub(crate) use formats::{FP4_LEVELS, IQ4_LEVELS, exponent_of};
pub(crate) use header::{Field, Quarter, ScaleType, Shift, SubHeader};
pub(crate) use layout::{
    Layout, MAX_BLOCK_LEN, MAX_GROUP_BLOCK_LEN, MAX_SUB_BLOCKS, PanelBlock, SUPER_BLOCK_LEN, Spot,
    UNIT_LEN,
};
pub(crate) use line::{LINE_BYTES, Line, PANEL_COLUMNS, each};
pub(crate) use moves::{MAX_STEP_BYTES, MAX_STEP_LINES, Moves, raise_powers};
pub(crate) use panels::{Panels, Stored, Table};
pub use scheme::Scheme;
pub(crate) use weights::{Description, Home, Source, Storage};
pub use weights::{PackedWeights, Weights};
