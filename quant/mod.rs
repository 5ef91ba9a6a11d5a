//! Weight formats, the packed layouts that they share, and the repackers between the two.

#![forbid(unsafe_code)]

mod block;
mod codebook;
mod codebook_codec;
mod codec;
mod codes;
mod compact;
pub(crate) mod e4m3;
mod fit;
mod formats;
pub(crate) mod grouped;
mod header;
mod layout;
mod line;
mod panels;
mod planes;
mod round;
mod scheme;
mod weights;

pub(crate) use codebook::Codebook;
pub(crate) use codec::Quantize;
pub(crate) use codes::{Bits, Codes, Levels, RUN_LEN, RUN_QUADS};
pub(crate) use compact::Compact;
pub(crate) use formats::{FP4_LEVELS, IQ4_LEVELS};
pub(crate) use header::{Field, Quarter, ScaleType, Shift, SubHeader};
pub(crate) use layout::{
    Layout, MAX_BLOCK_LEN, MAX_GROUP_BLOCK_LEN, MAX_SUB_BLOCKS, PanelBlock, SUPER_BLOCK_LEN, Spot,
    UNIT_LEN,
};
pub(crate) use line::{LINE_BYTES, Line, PANEL_COLUMNS};
pub(crate) use panels::{Panels, Stored, Table};
pub use scheme::Scheme;
pub use weights::PackedWeights;
pub(crate) use weights::{Description, Lines, Source};
