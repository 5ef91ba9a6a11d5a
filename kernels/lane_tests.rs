//! Each native wrapper against the lane model, which says what it means.

use std::io::Write;

use bytemuck::{Zeroable, must_cast};
use half::{bf16, f16};
use proptest::prelude::*;

use super::Cpu;
use super::amx::TileLanes;
use super::avx2::{Avx2, AvxVnni};
use super::avx512::{Avx512, Avx512Bf16, Avx512Vnni, Model};
use super::vector::bf16::Bf16Lanes;
use super::vector::int8::{Products, Vnni};
use super::vector::{LANES, Lanes};
use crate::dispatch::cpu::cpu;
use crate::quant::Line;

type Words = [u32; LANES];

fn ints<L: Lanes>(lanes: L, words: Words) -> L::Ints {
    lanes.load(&must_cast(words))
}

fn int_bits<L: Lanes>(lanes: L, ints: L::Ints) -> Vec<u32> {
    let mut line = Line::zeroed();
    lanes.store(ints, &mut line);
    must_cast::<_, Words>(line).to_vec()
}

fn canonical(value: f32) -> u32 {
    if value.is_nan() { f32::NAN.to_bits() } else { value.to_bits() }
}

fn float_bits<L: Lanes>(lanes: L, floats: L::Floats) -> Vec<u32> {
    let mut values = [0.0; LANES];
    lanes.store_f32(floats, &mut values);
    values.map(canonical).to_vec()
}

/// The result of every operation on the same inputs.
fn results<L: Products>(l: L, words: [Words; 3]) -> Vec<(&'static str, Vec<u32>)> {
    let [a, b, c] = words.map(|words| l.load_f32(&must_cast(words)));
    let bytes = ints(l, words[0]);
    let (more_bytes, table) = (ints(l, words[1]), l.table(&must_cast(words[2])));
    let small = ints(l, words[0].map(|word| word as i8 as u32));
    let nibbles = ints(l, words[0].map(|word| word & 0x0f0f_0f0f));
    let odd = ints(l, words[0].map(|word| word | 0x0101_0101));
    let quarters = l.load_f32(&words[0].map(|word| f32::from(word as i16) / 4.0));
    let halves = words[0].map(|word| word as u16);
    let in_f16_range = l.load_f32(&words[0].map(|word| word as i32 as f32 / 30_000.0));
    let narrowed = |floats| {
        let mut out = [f16::ZERO; LANES];
        l.store_f16(floats, &mut out);
        out.map(|half| canonical(half.to_f32())).to_vec()
    };
    let positions = |count: usize, value: &dyn Fn(usize) -> L::Floats| {
        (0..count).flat_map(|position| float_bits(l, value(position))).collect()
    };
    let magnitudes = l.max_magnitudes(l.max_magnitudes(l.splat(0), a), b);
    vec![
        ("load and store", int_bits(l, bytes)),
        ("splat", int_bits(l, l.splat(words[0][0]))),
        ("bits", int_bits(l, l.bits(bytes, words[1][0] % 32, words[1][1]))),
        ("bits_up", int_bits(l, l.bits_up(bytes, words[1][0] % 32, words[1][1]))),
        ("xor_rotated", int_bits(l, l.xor_rotated(odd, bytes, words[1][0] % 32, words[1][1]))),
        ("e4m3_as_float", positions(4, &|position| l.e4m3_as_float(bytes, position))),
        ("look_up_bytes", int_bits(l, l.look_up_bytes(words[1].map(|word| word as u8), nibbles))),
        ("load_i8", int_bits(l, l.load_i8(&words[0].map(|word| word as i8)))),
        ("load_pairs", int_bits(l, l.load_pairs(&halves.map(u16::to_le_bytes)))),
        ("dot_byte_pairs", int_bits(l, l.dot_byte_pairs(bytes, more_bytes))),
        ("dot_signed_pairs", int_bits(l, l.dot_signed_pairs(odd, more_bytes))),
        ("dot_halves", int_bits(l, l.dot_halves(bytes, more_bytes))),
        ("add_halves", int_bits(l, l.add_halves(bytes, more_bytes))),
        ("sub_halves", int_bits(l, l.sub_halves(bytes, more_bytes))),
        ("mul_add_halves", int_bits(l, l.mul_add_halves(bytes, more_bytes, odd))),
        ("mul_ints", int_bits(l, l.mul_ints(bytes, more_bytes))),
        ("odd_bytes", int_bits(l, l.odd_bytes(bytes))),
        ("load_halves", int_bits(l, l.load_halves(&words[0].map(|word| word as i8)))),
        ("to_halves", l.to_halves(small).to_vec()),
        ("pin_ints", int_bits(l, l.pin_ints(bytes))),
        ("as_floats", float_bits(l, l.as_floats(bytes))),
        ("add_ints", int_bits(l, l.add_ints(bytes, more_bytes))),
        ("convert", float_bits(l, l.convert(bytes))),
        ("nibble_as_float", positions(8, &|position| l.nibble_as_float(bytes, position))),
        ("byte_as_float", positions(4, &|position| l.byte_as_float(bytes, position))),
        ("bf16_as_float", positions(2, &|position| l.bf16_as_float(bytes, position))),
        ("look_up", positions(8, &|position| l.look_up(&table, bytes, position))),
        ("load_u8", float_bits(l, l.load_u8(&words[0].map(|word| word as u8)))),
        ("load_f16", float_bits(l, l.load_f16(&halves.map(f16::from_bits)))),
        ("load_bf16", float_bits(l, l.load_bf16(&halves.map(bf16::from_bits)))),
        ("store_f16", [narrowed(a), narrowed(in_f16_range)].concat()),
        ("splat_f32", float_bits(l, l.splat_f32(f32::from_bits(words[0][0])))),
        ("add", float_bits(l, l.add(a, b))),
        ("sub", float_bits(l, l.sub(a, b))),
        ("mul", float_bits(l, l.mul(a, b))),
        ("div", float_bits(l, l.div(a, b))),
        ("mul_add", float_bits(l, l.mul_add(a, b, c))),
        ("min", float_bits(l, l.min(a, b))),
        ("max", float_bits(l, l.max(a, b))),
        ("clamp", float_bits(l, l.clamp(quarters, -3000.0, 1000.0))),
        ("pin", float_bits(l, l.pin(a))),
        ("max_magnitudes", int_bits(l, magnitudes)),
        ("largest", l.largest([magnitudes, bytes, more_bytes, nibbles]).map(canonical).to_vec()),
        ("round", int_bits(l, l.round(quarters))),
        ("sum_quads", l.sum_quads(bytes).map(|sum| sum as u32).to_vec()),
        ("to_bytes", l.to_bytes(small).to_vec()),
        ("sum_four", l.sum_four([in_f16_range, quarters, a, b]).map(canonical).to_vec()),
        ("equal_lanes", vec![l.equal_lanes(l.max(a, b), a).into()]),
        ("select_equal", float_bits(l, l.select_equal(l.max(a, b), a, c, quarters))),
        ("transpose", {
            let mut lines =
                std::array::from_fn(|line| must_cast(words[0].map(|word| word ^ words[1][line])));
            l.transpose(&mut lines);
            bytemuck::cast_slice(&lines).to_vec()
        }),
    ]
}

/// The same for the operations of the tile kernels.
fn tile_results<L: TileLanes>(l: L, words: [Words; 3]) -> Vec<(&'static str, Vec<u32>)> {
    let [a, b, _] = words.map(|words| ints(l, words));
    let small =
        [0, 8, 16, 24].map(|shift| ints(l, words[0].map(|word| (word >> shift) as i8 as u32)));
    let [even, odd] = l.load_alternate_bytes(&words[1].map(|word| word as i8));
    vec![
        ("sub_bytes", int_bits(l, l.sub_bytes(a, b))),
        ("pick_bytes", int_bits(l, l.pick_bytes(a, [3, 0, 0, 2]))),
        ("high_bytes", int_bits(l, l.high_bytes(a, b))),
        ("low_bytes", int_bits(l, l.low_bytes(a, b))),
        ("byte_up", int_bits(l, l.byte_up(a))),
        ("load_alternate_bytes, even", int_bits(l, even)),
        ("load_alternate_bytes, odd", int_bits(l, odd)),
        ("to_line", int_bits(l, l.to_line(small))),
    ]
}

fn bf16_results<L: Bf16Lanes>(l: L, words: [Words; 3]) -> Vec<(&'static str, Vec<u32>)> {
    let [a, b, c] = words.map(|words| ints(l, words));
    // Ties, and subnormals.
    let edges = l.load_f32(&must_cast(words[1].map(|word| word & 0x81ff_8000)));
    // Near one, where the order of the two roundings shows.
    let [d, e, f] = words.map(|words| ints(l, words.map(|word| word & 0x83ff_83ff | 0x3c00_3c00)));
    vec![
        ("to_bf16", int_bits(l, l.to_bf16(l.as_floats(a), edges))),
        ("pair_halves", int_bits(l, l.pair_halves(a))),
        ("dot_pairs", float_bits(l, l.dot_pairs(l.as_floats(c), a, b))),
        ("dot_pairs near one", float_bits(l, l.dot_pairs(l.as_floats(f), d, e))),
    ]
}

fn vnni_results<L: Vnni>(l: L, words: [Words; 3]) -> [Vec<u32>; 2] {
    let [sum, a, b] = words.map(|words| ints(l, words));
    [l.add_dot_bytes(sum, a, b), l.add_dot_halves(sum, a, b)].map(|ints| int_bits(l, ints))
}

/// Runs `extra` too, on the same inputs. Does nothing where `cpu` lacks `L`.
fn matches_model<L: Products>(cpu: Cpu, extra: impl Fn(L, [Words; 3])) {
    if !cpu.features().contains(L::NEEDS) {
        // Written directly, because the test harness would swallow `eprintln!`.
        let notice = format!("skipped: this CPU cannot run the wrappers of {:?}\n", L::NEEDS);
        return std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    let lanes = L::new(cpu);
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    let outcome = runner.run(&any::<[Words; 3]>(), |words| {
        for (native, model) in results(lanes, words).into_iter().zip(results(Model, words)) {
            prop_assert_eq!(native, model);
        }
        extra(lanes, words);
        Ok(())
    });
    outcome.unwrap();
}

fn newer_wrappers_match_model(cpu: Cpu) {
    matches_model::<AvxVnni>(cpu, |lanes, words| {
        assert_eq!(vnni_results(lanes, words), vnni_results(Model, words));
    });
    matches_model::<Avx512>(cpu, |_, _| ());
    matches_model::<Avx512Vnni>(cpu, |lanes, words| {
        assert_eq!(vnni_results(lanes, words), vnni_results(Model, words));
        assert_eq!(tile_results(lanes, words), tile_results(Model, words));
    });
    matches_model::<Avx512Bf16>(cpu, |lanes, words| {
        assert_eq!(bf16_results(lanes, words), bf16_results(Model, words));
    });
}

#[test]
fn the_wrappers_that_this_cpu_has_match_the_model() {
    matches_model::<Avx2>(cpu(), |_, _| ());
    newer_wrappers_match_model(cpu());
}

#[cfg(target_os = "linux")]
#[test]
fn the_avx512_and_vnni_wrappers_match_the_model_on_the_emulator() {
    use crate::types::Features;
    amx_emu::install();
    let added = if amx_emu::runs_avx512() {
        Features::AVX512_VNNI_SET.with(Features::AVX_VNNI)
    } else {
        Features::NONE
    };
    // SAFETY: the emulator executes whatever the CPU lacks of these.
    newer_wrappers_match_model(unsafe { Cpu::detected(added.with(Features::AVX512BF16)) });
}
