//! The AVX-512 VNNI back end, and the portable model that runs its kernels on any CPU.

mod dot;
#[cfg(target_arch = "x86_64")]
mod lanes;
mod model;

pub(super) use dot::Vnni;
use dot::{Bytes, Nibbles};
#[cfg(target_arch = "x86_64")]
pub(super) use lanes::Avx512;
pub(super) use model::Model;

use super::Kernel;
use super::vector::{decode_kernel, prefill_kernel};

/// Half of the 32 registers, and enough chains to hide the latency of two `vpdpbusd` ports.
const TILE_VECTORS: usize = ROWS * PANELS;
const ROWS: usize = 4;
const PANELS: usize = 4;

/// 30 KiB of a 48 KiB L1, which leaves room for a tile's activations and the next packed weights.
const UNPACKED_LINES: usize = 480;

/// An Ice Lake core needs eight to reach its memory bandwidth.
const STREAMS: usize = 8;

/// Unpacking adds a third to a tile's arithmetic, so going through L1 pays as soon as the prefill
/// kernel's prefetches keep up with memory, which is from three tiles on.
const DECODE_MAX_ROWS: usize = 3 * ROWS - 1;

/// The back end's kernels on `$lanes`, with names that end in `$suffix`.
macro_rules! kernels {
    ($lanes:ty, $suffix:literal) => {
        kernels!(@ $suffix,
            "q4": Nibbles<$lanes, false>,
            "q4-offset": Nibbles<$lanes, true>,
            "q8": Bytes<$lanes>
        )
    };
    (@ $suffix:literal, $($name:literal: $dot:ty),*) => {
        [$(
            decode_kernel::<$dot, ROWS, STREAMS>(
                concat!("avx512-", $name, "-decode", $suffix),
                DECODE_MAX_ROWS,
            ),
            prefill_kernel::<$dot, ROWS, PANELS>(concat!("avx512-", $name, "-prefill", $suffix)),
        )*]
    };
}

#[cfg(target_arch = "x86_64")]
pub(crate) static KERNELS: [Kernel; 6] = kernels!(Avx512, "");

/// The same kernels on the lane model. Selection never sees them.
pub(crate) static MODEL_KERNELS: [Kernel; 6] = kernels!(Model, "-model");
