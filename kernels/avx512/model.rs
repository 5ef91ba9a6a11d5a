//! Sixteen lanes as arrays: what each AVX-512 wrapper means, in code that any CPU runs.
//!
//! Its operations are not inlined, because that would only make the crate slow to compile.

use std::array::from_fn;

use bytemuck::must_cast;
use half::{bf16, f16};

use super::Vnni;
use crate::Backend;
use crate::kernels::vector::{LANES, Lanes};
use crate::kernels::{Cpu, Features};
use crate::quant::Line;

#[derive(Clone, Copy)]
pub(crate) struct Model;

type Ints = [i32; LANES];
type Floats = [f32; LANES];

impl Vnni for Model {
    #[inline(never)]
    fn dot_bytes(self, sum: Ints, unsigned: Ints, signed: Ints) -> Ints {
        let (unsigned, signed): ([[u8; 4]; LANES], [[i8; 4]; LANES]) =
            (must_cast(unsigned), must_cast(signed));
        from_fn(|i| {
            let products = (0..4).map(|j| i32::from(unsigned[i][j]) * i32::from(signed[i][j]));
            products.fold(sum[i], i32::wrapping_add)
        })
    }
}

impl Lanes for Model {
    type Ints = Ints;
    type Floats = Floats;

    const BACKEND: Backend = Backend::Avx512;
    const NEEDS: Features = Features::NONE;
    const TILE_VECTORS: usize = super::TILE_VECTORS;
    const UNPACKED_LINES: usize = super::UNPACKED_LINES;

    fn new(_: Cpu) -> Self {
        Self
    }

    fn enter(self, body: impl FnOnce()) {
        body();
    }

    fn prefetch(self, _: *const Line) {}

    fn load(self, line: &Line) -> Ints {
        must_cast(*line)
    }

    fn store(self, ints: Ints, line: &mut Line) {
        *line = must_cast(ints);
    }

    #[inline(never)]
    fn splat(self, word: u32) -> Ints {
        [word as i32; LANES]
    }

    #[inline(never)]
    fn low_nibbles(self, bytes: Ints) -> Ints {
        bytes.map(|lane| lane & 0x0f0f_0f0f)
    }

    #[inline(never)]
    fn high_nibbles(self, bytes: Ints) -> Ints {
        bytes.map(|lane| lane >> 4 & 0x0f0f_0f0f)
    }

    fn as_floats(self, ints: Ints) -> Floats {
        must_cast(ints)
    }

    fn load_f32(self, values: &Floats) -> Floats {
        *values
    }

    #[inline(never)]
    fn load_f16(self, values: &[f16; LANES]) -> Floats {
        values.map(f16::to_f32)
    }

    #[inline(never)]
    fn load_bf16(self, values: &[bf16; LANES]) -> Floats {
        values.map(bf16::to_f32)
    }

    fn store_f32(self, floats: Floats, out: &mut Floats) {
        *out = floats;
    }

    #[inline(never)]
    fn store_f16(self, floats: Floats, out: &mut [f16; LANES]) {
        *out = floats.map(f16::from_f32);
    }

    #[inline(never)]
    fn splat_f32(self, value: f32) -> Floats {
        [value; LANES]
    }

    #[inline(never)]
    fn add(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] + b[i])
    }

    #[inline(never)]
    fn mul(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] * b[i])
    }

    #[inline(never)]
    fn div(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] / b[i])
    }

    #[inline(never)]
    fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats {
        from_fn(|i| a[i].mul_add(b[i], c[i]))
    }

    #[inline(never)]
    fn largest_magnitude(self, block: [Floats; 2]) -> f32 {
        let magnitudes = block.as_flattened().iter().map(|value| value.abs().to_bits());
        f32::from_bits(magnitudes.fold(0, u32::max))
    }

    #[inline(never)]
    fn round(self, floats: Floats) -> Ints {
        floats.map(|value| value.round_ties_even() as i32)
    }

    #[inline(never)]
    fn sum(self, block: [Ints; 2]) -> i32 {
        block.as_flattened().iter().sum()
    }

    #[inline(never)]
    fn store_bytes(self, block: [Ints; 2], out: &mut [u32; 8]) {
        *out = must_cast(block.map(|ints| ints.map(|value| value as i8)));
    }
}
