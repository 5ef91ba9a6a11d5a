//! The AVX-512 instructions that qgemm and ggml use, from Intel's Software Developer's
//! Manual. Floating-point exceptions are not recorded, and rounding is to nearest.

#![allow(clippy::enum_glob_use, reason = "the files are tables of mnemonics")]

mod floats;
mod integers;
mod masks;
mod moves;
mod operands;

use iced_x86::{Instruction, RoundingControl};

use crate::registers::Registers;
use crate::tiles::Fault;
use operands::Operands;

/// # Safety
///
/// It reads and writes the memory that the instruction would.
pub(crate) unsafe fn execute(
    instruction: &Instruction,
    registers: &mut Registers,
) -> Result<(), Fault> {
    // SAFETY: the caller's promise.
    let op = &mut unsafe { Operands::new(instruction, registers) };
    if moves::is_misaligned(op) {
        return Err(Fault::Protection("its operand is not aligned"));
    }
    let rounds_to_nearest = matches!(
        instruction.rounding_control(),
        RoundingControl::None | RoundingControl::RoundToNearest
    );
    let families = [moves::execute, floats::execute, integers::execute, masks::execute];
    let is_known = rounds_to_nearest && families.iter().any(|family| family(op).is_some());
    if is_known { Ok(()) } else { Err(Fault::Undefined("the emulator does not know it")) }
}
