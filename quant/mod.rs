//! Weight formats, the packed layouts that they share, and the repackers between the two.

#![forbid(unsafe_code)]

mod block;
mod codec;
mod codes;
mod fit;
mod formats;
pub(crate) mod grouped;
pub(crate) mod halves;
mod header;
mod layout;
mod panels;
mod planes;
mod round;

pub(crate) use codes::{Bits, Codes, Levels, RUN_LEN, RUN_QUADS};
pub use formats::Format;
pub(crate) use header::{Field, ScaleType, Shift};
pub(crate) use layout::{
    LINE_BYTES, Layout, Line, MAX_BLOCK_LEN, MAX_GROUP_BLOCK_LEN, MAX_SUB_BLOCKS, PANEL_COLUMNS,
    PanelBlock, SUPER_BLOCK_LEN, UNIT_LEN,
};
pub(crate) use panels::{Panels, Stored, Table};
