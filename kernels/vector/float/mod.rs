//! [`Precision::F32`](crate::Precision::F32): exact weights, and one multiply-add for each of them in K order.
//!
//! Every weight is dequantized before it meets an activation. Taking the scale and the zero point
//! out of the sum would save an instruction, but could overflow or cancel where the product of X
//! and W does not.
//!
//! The loops are unrolled by KR = 8 values along K. A block of a tile's X, and one of unpacked weights:
//!
//! ```text
//! X       | first KR: row 0, row 1, … | second KR: row 0, row 1, … | …
//! weights | k0: panel 0, panel 1, … | k1: panel 0, panel 1, … | …           one line each
//! ```

mod decode;
mod prefill;
mod source;
mod table;

pub(crate) use decode::FloatOf;
pub(crate) use prefill::Float;
pub(super) use prefill::{add_blocks, cut, for_each_unit, load_totals, store_totals};
pub(crate) use source::{
    Bf16, Bytes, E4m3, Expanded, F16, F32, Factors, Indices, Nibbles, Source, with_source,
};
pub(crate) use table::float_kernels;
