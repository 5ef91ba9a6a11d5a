//! [`Precision::Int8`](crate::Precision::Int8): exact integer dot products, rescaled once a block, and a few outliers in f32.

pub(crate) mod block;
pub(crate) mod dot;
pub(crate) mod outliers;
mod products;
pub(crate) mod requantize;
mod rounding;
pub(crate) mod super_block;
mod table;
mod unit;

use dot::{Dot, Floats, Ints};
pub(crate) use products::{Products, Vnni};
#[cfg(target_arch = "x86_64")]
pub(crate) use products::{SPREAD, SWAP_MIDDLE};
pub(crate) use rounding::{Rounding, Scales};
pub(crate) use table::int8_kernels;
