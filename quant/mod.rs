//! Weight formats, the packed layouts that they share, and the repacker between the two.

#![forbid(unsafe_code)]

mod block;
mod codec;
mod format;
mod layout;
mod q4_0;
mod q4_1;
mod q8_0;

pub(crate) use block::{BLOCK_LEN, Block};
pub use format::Format;
pub(crate) use layout::{LINE_BYTES, Layout, Line, PANEL_COLUMNS, PanelBlock, Panels};
