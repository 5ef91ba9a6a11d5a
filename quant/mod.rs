//! Weight formats, the packed layouts that they share, and the repackers between the two.

#![forbid(unsafe_code)]

mod block;
mod codec;
mod dense;
mod format;
pub(crate) mod grouped;
mod header;
mod layout;
mod panels;
mod q4_0;
mod q4_1;
mod q8_0;

pub use format::Format;
pub(crate) use header::{Field, ScaleType, Shift};
pub(crate) use layout::{
    Codes, LINE_BYTES, Layout, Line, MAX_BLOCK_LEN, PANEL_COLUMNS, PanelBlock, UNIT_LEN,
};
pub(crate) use panels::{Panels, Stored, Table};
