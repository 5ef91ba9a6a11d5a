//! [`Precision::Int8`](crate::Precision::Int8): exact integer dot products, rescaled once a block.

pub(crate) mod block;
pub(crate) mod dot;
mod products;
mod rounding;
pub(crate) mod super_block;
mod table;
mod unit;

use dot::Dot;
pub(crate) use products::{Products, Vnni};
#[cfg(target_arch = "x86_64")]
pub(crate) use products::{SPREAD, SWAP_MIDDLE};
pub(crate) use rounding::{Rounding, Scales};
pub(crate) use table::int8_kernels;

use super::Lanes;

type Ints<D> = <<D as Dot>::Lanes as Lanes>::Ints;
type Floats<D> = <<D as Dot>::Lanes as Lanes>::Floats;
