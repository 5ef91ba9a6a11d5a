//! Rounding new rows into a cache. The bytes are those of the formats' own quantizers.

use bytemuck::{must_cast, must_cast_slice};
use half::f16;

use super::stored::{Bf16, F16, F32, Stored};
use crate::kernels::Cpu;
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::RUN_LEN;
use crate::types::element::Floats;
use crate::types::{Format, Input};

/// Writes the `rows` one after another, unless a value is too large for f16 or is NaN. Returns whether it did.
pub(super) fn write<L: Lanes>(cpu: Cpu, format: Format, rows: Input<'_>, out: &mut [u8]) -> bool {
    let (lanes, mut has_written) = (L::new(cpu), false);
    lanes.enter(
        #[inline(always)]
        || {
            let (size, mut magnitudes) = (rows.shape.cols, lanes.splat(0));
            for row in (0..rows.shape.rows).map(|row| rows.row(row)) {
                for start in (0..size).step_by(LANES) {
                    magnitudes = lanes.max_magnitudes(magnitudes, load(lanes, row, start, size));
                }
            }
            has_written = lanes.largest([magnitudes; 4])[0] <= f16::MAX.to_f32_const();
            for (row, out) in out
                .chunks_exact_mut(out.len() / rows.shape.rows)
                .enumerate()
                .filter(|_| has_written)
            {
                write_row(lanes, format, rows.row(row), size, out);
            }
        },
    );
    has_written
}

/// Sixteen values from `start` on, with zeros past `size`.
#[inline(always)]
fn load<L: Lanes>(lanes: L, row: Floats<'_>, start: usize, size: usize) -> L::Floats {
    match row {
        _ if start + LANES > size => {
            let mut values = [0.0; LANES];
            (start..size).for_each(|index| values[index - start] = row.get(index));
            lanes.load_f32(&values)
        }
        Floats::F32(row) => F32::load(lanes, must_cast_slice(&row[start..]), 0),
        Floats::F16(row) => F16::load(lanes, must_cast_slice(&row[start..]), 0),
        Floats::Bf16(row) => Bf16::load(lanes, must_cast_slice(&row[start..]), 0),
    }
}

#[inline(always)]
fn write_row<L: Lanes>(lanes: L, format: Format, row: Floats<'_>, size: usize, out: &mut [u8]) {
    let portably = |values: Floats<'_>, out: &mut [u8]| {
        out.fill(0);
        let written = format.codec().quantize.and_then(|quantize| quantize(values, out).ok());
        written.expect("every format of a cache holds what f16 does");
    };
    match format {
        Format::F16 => {
            for (start, out) in (0..size).step_by(LANES).zip(out.chunks_mut(F16::BYTES)) {
                let mut halves = [f16::ZERO; LANES];
                lanes.store_f16(load(lanes, row, start, size), &mut halves);
                match out.first_chunk_mut::<{ F16::BYTES }>() {
                    Some(out) => *out = must_cast(halves),
                    None => out.copy_from_slice(&must_cast_slice(&halves)[..out.len()]),
                }
            }
        }
        Format::Q8_0 | Format::Q4_0 => {
            for (start, out) in
                (0..size).step_by(RUN_LEN).zip(out.chunks_exact_mut(format.codec().block_bytes))
            {
                let values = [load(lanes, row, start, size), load(lanes, row, start + LANES, size)];
                let magnitudes = lanes
                    .max_magnitudes(lanes.max_magnitudes(lanes.splat(0), values[0]), values[1]);
                match lanes.largest([magnitudes; 4])[0] {
                    // Its scale may have no reciprocal.
                    ..1e-30 => portably(row.slice(start, RUN_LEN), out),
                    largest if format == Format::Q8_0 => write_q8_0(lanes, values, largest, out),
                    largest => write_q4_0(lanes, values, largest, out),
                }
            }
        }
        _ => portably(row, out),
    }
}

#[inline(always)]
fn write_scale<L: Lanes>(lanes: L, scale: f32, out: &mut [u8]) {
    let mut halves = [f16::ZERO; LANES];
    lanes.store_f16(lanes.splat_f32(scale), &mut halves);
    out[..2].copy_from_slice(&halves[0].to_le_bytes());
}

#[inline(always)]
fn write_q8_0<L: Lanes>(lanes: L, values: [L::Floats; 2], largest: f32, out: &mut [u8]) {
    let scale = largest / 127.0;
    write_scale(lanes, scale, out);
    for (values, out) in values.into_iter().zip(out[2..].as_chunks_mut::<LANES>().0) {
        let steps = lanes.mul(values, lanes.splat_f32(1.0 / scale));
        // A tie goes away from zero.
        let rest = lanes.sub(steps, lanes.convert(lanes.round(steps)));
        let away = lanes.add(steps, lanes.clamp(steps, -0.5, 0.5));
        let steps = lanes.select_equal(lanes.mul(rest, rest), lanes.splat_f32(0.25), away, steps);
        *out = must_cast(lanes.to_bytes(lanes.round(steps)));
    }
}

#[inline(always)]
fn write_q4_0<L: Lanes>(lanes: L, values: [L::Floats; 2], largest: f32, out: &mut [u8]) {
    let mut firsts = [0; 2];
    for (first, extreme) in firsts.iter_mut().zip([largest, -largest]) {
        let extreme = lanes.splat_f32(extreme);
        let (low, high) =
            (lanes.equal_lanes(values[0], extreme), lanes.equal_lanes(values[1], extreme));
        *first = (u32::from(low) | u32::from(high) << LANES).trailing_zeros();
    }
    let scale = if firsts[0] < firsts[1] { largest } else { -largest } / -8.0;
    write_scale(lanes, scale, out);
    // Less 128, so that both codes together fit a signed byte.
    let mut bytes = lanes.splat_f32(-128.0);
    for (values, weight) in values.into_iter().zip([1.0, 16.0]) {
        let steps =
            lanes.add(lanes.mul(values, lanes.splat_f32(1.0 / scale)), lanes.splat_f32(8.5));
        let nearest = lanes.convert(lanes.round(steps));
        let below = lanes.sub(nearest, lanes.splat_f32(1.0));
        let floor = lanes.select_equal(lanes.min(nearest, steps), nearest, nearest, below);
        bytes =
            lanes.mul_add(lanes.min(floor, lanes.splat_f32(15.0)), lanes.splat_f32(weight), bytes);
    }
    out[2..].copy_from_slice(must_cast_slice(
        &lanes.to_bytes(lanes.round(bytes)).map(|word| word ^ 0x8080_8080),
    ));
}
