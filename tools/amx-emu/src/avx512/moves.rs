//! Loads, stores, broadcasts and shuffles.

use bytemuck::{Pod, Zeroable};
use iced_x86::Mnemonic::*;

use super::Operands;
use crate::registers::Vector;

pub(super) fn is_misaligned(op: &Operands<'_>) -> bool {
    matches!(op.mnemonic(), Vmovaps | Vmovapd | Vmovdqa32 | Vmovdqa64 | Vmovntps | Vmovntdq)
        && (op.is_memory(0) || op.is_memory(1))
        && !op.registers.address(op.instruction).is_multiple_of(op.bytes(0) as u64)
}

pub(super) fn execute(op: &mut Operands<'_>) -> Option<()> {
    match op.mnemonic() {
        Vmovdqu8 => op.unary(|a: u8| a),
        Vmovdqu16 => op.unary(|a: u16| a),
        Vmovups | Vmovaps | Vmovdqu32 | Vmovdqa32 | Vmovntps => op.unary(|a: u32| a),
        Vmovupd | Vmovapd | Vmovdqu64 | Vmovdqa64 | Vmovntdq => op.unary(|a: u64| a),
        Vmovss if op.instruction.op_count() == 3 => op.scalar(op.whole(2).get::<u32>(0)),
        Vmovss | Vmovd => element::<u32>(op, 0),
        Vmovsd if op.instruction.op_count() == 3 => op.scalar(op.whole(2).get::<u64>(0)),
        Vmovsd | Vmovq => element::<u64>(op, 0),
        Vpextrb => element::<u8>(op, op.immediate() % 16),
        Vpextrw => element::<u16>(op, op.immediate() % 8),
        Vpextrd | Vextractps => element::<u32>(op, op.immediate() % 4),
        Vpextrq => element::<u64>(op, op.immediate() % 2),
        Vpinsrb => insert::<u8>(op, 1),
        Vpinsrw => insert::<u16>(op, 1),
        Vpinsrd => insert::<u32>(op, 1),
        Vpinsrq => insert::<u64>(op, 1),

        Vgatherqps => gather(op),

        Vpbroadcastb => repeat::<u8>(op, 1),
        Vpbroadcastw => repeat::<u16>(op, 1),
        Vpbroadcastd | Vbroadcastss => repeat::<u32>(op, 1),
        Vpbroadcastq | Vbroadcastsd => repeat::<u64>(op, 1),
        Vbroadcasti32x4 | Vbroadcastf32x4 => repeat::<u32>(op, 4),
        Vbroadcasti64x4 | Vbroadcastf64x4 => repeat::<u64>(op, 4),
        Vinserti32x4 | Vinsertf32x4 => insert::<u32>(op, 4),
        Vinserti32x8 | Vinsertf32x8 => insert::<u32>(op, 8),
        Vinserti64x2 | Vinsertf64x2 => insert::<u64>(op, 2),
        Vinserti64x4 | Vinsertf64x4 => insert::<u64>(op, 4),
        Vextracti32x4 | Vextractf32x4 | Vextracti32x8 | Vextractf32x8 => extract::<u32>(op),
        Vextracti64x2 | Vextractf64x2 | Vextracti64x4 | Vextractf64x4 => extract::<u64>(op),

        Vpblendmb => blend::<u8>(op),
        Vpblendmw => blend::<u16>(op),
        Vpblendmd | Vblendmps => blend::<u32>(op),
        Vpblendmq | Vblendmpd => blend::<u64>(op),
        Vpunpcklbw => interleave::<u8>(op, 0),
        Vpunpckhbw => interleave::<u8>(op, 1),
        Vpunpcklwd => interleave::<u16>(op, 0),
        Vpunpckhwd => interleave::<u16>(op, 1),
        Vpunpckldq | Vunpcklps => interleave::<u32>(op, 0),
        Vpunpckhdq | Vunpckhps => interleave::<u32>(op, 1),
        Vpunpcklqdq | Vunpcklpd | Vmovlhps => interleave::<u64>(op, 0),
        Vpunpckhqdq | Vunpckhpd => interleave::<u64>(op, 1),
        Vpermb => permute::<u8>(op),
        Vpermw => permute::<u16>(op),
        Vpermd | Vpermps => permute::<u32>(op),
        Vpermq | Vpermpd if op.is_immediate(2) => within_fours::<u64>(op, 1),
        Vpermq | Vpermpd => permute::<u64>(op),
        Vpermt2b => permute_two::<u8>(op, 1, 0),
        Vpermi2b => permute_two::<u8>(op, 0, 1),
        Vpermt2w => permute_two::<u16>(op, 1, 0),
        Vpermi2w => permute_two::<u16>(op, 0, 1),
        Vpermt2d | Vpermt2ps => permute_two::<u32>(op, 1, 0),
        Vpermi2d | Vpermi2ps => permute_two::<u32>(op, 0, 1),
        Vpermt2q | Vpermt2pd => permute_two::<u64>(op, 1, 0),
        Vpermi2q | Vpermi2pd => permute_two::<u64>(op, 0, 1),
        Vpshufd | Vpermilps if op.is_immediate(2) => within_fours::<u32>(op, 1),
        Vshufps => within_fours::<u32>(op, 2),
        Vshufi32x4 | Vshuff32x4 => shuffle_quarters::<u32>(op),
        Vshufi64x2 | Vshuff64x2 => shuffle_quarters::<u64>(op),
        Vpshuflw | Vpshufhw => {
            let (a, choices) = (op.whole(1), op.immediate());
            let half = usize::from(op.mnemonic() == Vpshufhw);
            op.fill(|i| {
                a.get::<u16>(if i / 4 % 2 == half {
                    i & !3 | choices >> (i % 4 * 2) & 3
                } else {
                    i
                })
            });
        }
        Valignd => align::<u32>(op),
        Valignq => align::<u64>(op),
        Vmovshdup => {
            let a = op.whole(1);
            op.fill(|i| a.get::<u32>(i | 1));
        }
        Vshufpd | Vpermilpd if op.is_immediate(op.instruction.op_count() - 1) => {
            let sources = [op.whole(1), op.whole(op.instruction.op_count() - 2)];
            let choices = op.immediate();
            op.fill(|i| sources[i % 2].get::<u64>(i & !1 | choices >> i & 1));
        }
        Vpshufb => {
            let (a, indices) = (op.whole(1), op.whole(2));
            op.fill(|i| match indices.0[i] {
                0x80.. => 0,
                index => a.0[i & !15 | usize::from(index & 15)],
            });
        }
        _ => return None,
    }
    Some(())
}

/// Moves one element to the bottom of the destination.
fn element<T: Pod>(op: &mut Operands<'_>, index: usize) {
    let a = op.source(1);
    op.fill_first(1, |_| a.get::<T>(index));
}

/// Loads 32 bits at each 64-bit index that the mask selects, and clears the mask.
fn gather(op: &mut Operands<'_>) {
    let (instruction, mask) = (op.instruction, op.mask());
    let indices = op.registers.vectors[instruction.memory_index().number()];
    let base = op.registers.base_address(instruction);
    op.fill_first(instruction.memory_index().size() / 8, |i| {
        let offset = indices.get::<u64>(i).wrapping_mul(instruction.memory_index_scale().into());
        let address = base.wrapping_add(offset) as *const u32;
        // SAFETY: the instruction reads this element.
        if mask >> i & 1 != 0 { unsafe { address.read_unaligned() } } else { 0 }
    });
    op.registers.masks[instruction.op_mask().number()] = 0;
}

fn repeat<T: Pod>(op: &mut Operands<'_>, count: usize) {
    let a = op.whole(1);
    op.fill(|i| a.get::<T>(i % count));
}

fn insert<T: Pod>(op: &mut Operands<'_>, count: usize) {
    let (a, part) = (op.whole(1), op.whole(2));
    let place = op.immediate() % (op.count::<T>(0) / count);
    op.fill(|i| if i / count == place { part.get::<T>(i % count) } else { a.get(i) });
}

fn extract<T: Pod>(op: &mut Operands<'_>) {
    let (a, first) = (op.whole(1), op.immediate() * op.count::<T>(0) % op.count::<T>(1));
    op.fill(|i| a.get::<T>(first + i));
}

fn align<T: Pod>(op: &mut Operands<'_>) {
    let (sources, count) = ([op.whole(2), op.whole(1)], op.count::<T>(0));
    let by = op.immediate() % count;
    op.fill(|i| sources[(i + by) / count].get::<T>((i + by) % count));
}

fn blend<T: Pod>(op: &mut Operands<'_>) {
    let a = if op.instruction.zeroing_masking() { Vector::zeroed() } else { op.whole(1) };
    let (b, mask, mut value) = (op.source(2), op.mask(), Vector::zeroed());
    for (i, out) in value.elements::<T>()[..op.count::<T>(0)].iter_mut().enumerate() {
        *out = if mask >> i & 1 != 0 { b.get(i) } else { a.get(i) };
    }
    op.write(&value, 0, 0, u64::MAX);
}

/// Interleaves the low or the high half of each 128 bits.
fn interleave<T: Pod>(op: &mut Operands<'_>, half: usize) {
    let (sources, count) = ([op.whole(1), op.whole(2)], 16 / size_of::<T>());
    op.fill(|i| sources[i % 2].get::<T>(i / count * count + (half * count + i % count) / 2));
}

/// The low byte of an element, which is all of an index that counts.
fn index<T>(indices: &Vector, element: usize) -> usize {
    indices.0[element * size_of::<T>()].into()
}

fn permute<T: Pod>(op: &mut Operands<'_>) {
    let (indices, table, count) = (op.whole(1), op.whole(2), op.count::<T>(0));
    op.fill(|i| table.get::<T>(index::<T>(&indices, i) % count));
}

fn permute_two<T: Pod>(op: &mut Operands<'_>, indices: u32, first_table: u32) {
    let (indices, tables) = (op.whole(indices), [op.whole(first_table), op.whole(2)]);
    let count = op.count::<T>(0);
    op.fill(|i| {
        let index = index::<T>(&indices, i);
        tables[index / count % 2].get::<T>(index % count)
    });
}

/// Each four elements are chosen by the immediate: two from operand 1, and two from `second`.
fn within_fours<T: Pod>(op: &mut Operands<'_>, second: u32) {
    let (sources, choices) = ([op.whole(1), op.whole(second)], op.immediate());
    op.fill(|i| sources[i % 4 / 2].get::<T>(i & !3 | choices >> (i % 4 * 2) & 3));
}

fn shuffle_quarters<T: Pod>(op: &mut Operands<'_>) {
    let (sources, choices) = ([op.whole(1), op.whole(2)], op.immediate());
    let (quarters, count) = (op.bytes(0) / 16, 16 / size_of::<T>());
    op.fill(|i| {
        let choice = (choices >> (i / count * (quarters / 2))) % quarters;
        sources[i / count * 2 / quarters].get::<T>(choice * count + i % count)
    });
}

#[test]
fn a_gather_reads_only_what_its_mask_selects() {
    // vgatherqps ymm0{k1}, [rax + zmm1 * 4]
    let bytes = [0x62, 0xf2, 0x7d, 0x49, 0x93, 0x04, 0x88];
    let instruction = iced_x86::Decoder::new(64, &bytes, 0).decode();
    let (values, mut registers) = ([10_u32, 11, 12], crate::registers::Registers::zeroed());
    (registers.general[0], registers.masks[1]) = (values.as_ptr() as u64, 0b1000_0101);
    registers.vectors[0].elements::<u32>().fill(7);
    registers.vectors[1].elements::<u64>().copy_from_slice(&[2, 1 << 50, 0, 0, 0, 0, 0, 1]);
    // SAFETY: the indices that are selected lie in `values`.
    assert!(unsafe { super::execute(&instruction, &mut registers) }.is_ok());
    assert_eq!(registers.vectors[0].elements::<u32>()[..9], [12, 7, 10, 7, 7, 7, 7, 11, 0]);
    assert_eq!(registers.masks[1], 0);
}
