//! Executes a thread's instructions one at a time.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Zeroable;
use iced_x86::{Instruction, Mnemonic, OpKind};

use crate::decode::{Action, Decoded, Program};
use crate::native::Stub;
use crate::registers::{RAX, RBX, RCX, RDI, RDX, RSI, RSP, RegisterSet, Registers};
use crate::tiles::{Fault, Tiles, product_of};
use crate::{Machine, avx512, host};

/// After a trap, so many native instructions in a row cost as much as another trap.
const PATIENCE: usize = 64;

pub(crate) static TILE_PRODUCTS: AtomicU64 = AtomicU64::new(0);

/// One thread's emulated state.
pub(crate) struct Stepper {
    pub registers: Registers,
    pub program: Program,
    tiles: Tiles,
}

impl Stepper {
    pub fn new() -> Self {
        Self { registers: Zeroable::zeroed(), program: Program::new(), tiles: Zeroable::zeroed() }
    }

    /// Goes on from an instruction that trapped, until the real CPU can take over again. With the machine
    /// of a `run`, that is after its second marker.
    ///
    /// # Safety
    ///
    /// `registers` must be those of a suspended thread, which is what this executes.
    pub unsafe fn resume(
        &mut self,
        mut run: Option<&mut Machine>,
    ) -> Result<(), (Instruction, Fault)> {
        let Self { registers, program, tiles } = self;
        let (mut is_first, mut native_streak) = (true, 0);
        let holds_zmm = host::vector_bytes() == 64;
        loop {
            // SAFETY: it is the thread's next instruction.
            let Decoded { instruction, action, .. } = unsafe { program.at(registers.rip) };
            let fail = |fault| (*instruction, fault);
            let mut next = instruction.next_ip();
            native_streak += 1;
            // SAFETY: each arm does to memory only what the thread's instruction does.
            unsafe {
                match (*action, &mut run) {
                    (Action::Marker, Some(_)) if is_first => {}
                    (Action::Marker, Some(_)) => {
                        registers.rip = next;
                        return Ok(());
                    }
                    (Action::Tile, run) => {
                        tiles.execute(instruction, registers, run.as_deref()).map_err(fail)?;
                        if product_of(instruction.mnemonic()).is_some() {
                            TILE_PRODUCTS.fetch_add(1, Ordering::Relaxed);
                        }
                        native_streak = 0;
                    }
                    (Action::Avx512, _) => {
                        avx512::execute(instruction, registers).map_err(fail)?;
                        native_streak = 0;
                    }
                    _ if is_first => return Err(fail(Fault::Undefined("this CPU refuses it"))),
                    (Action::Native { stub, clears }, _) => {
                        stub(registers);
                        for index in RegisterSet(clears.into()).numbers() {
                            registers.vectors[index].0[32..].fill(0);
                        }
                    }
                    (Action::Jump, _) => next = jump(instruction, registers),
                    (Action::ClearVectors(start), _) => registers.clear_vectors_from(start),
                    (Action::Nothing, _) => {}
                    (Action::Question(stub), Some(run)) => {
                        answer(instruction, stub, registers, run).map_err(fail)?;
                    }
                    (Action::Marker | Action::Question(_) | Action::Unknown, None) => {
                        // A call has led here, so no upper half holds anything.
                        registers.clear_vectors_from(host::vector_bytes());
                        return Ok(());
                    }
                    (Action::Unknown, Some(_)) => {
                        return Err(fail(Fault::Undefined("it is unknown")));
                    }
                }
            }
            (registers.rip, is_first) = (next, false);

            if run.is_none() && native_streak > PATIENCE {
                // The real CPU would not clear upper halves that it does not have.
                let is_clear = |index: usize| registers.vectors[index].0[32..] == [0; 32];
                if holds_zmm || (0..16).all(is_clear) {
                    return Ok(());
                }
                native_streak = 0;
            }
        }
    }
}

/// Executes a jump, a call or a return, and gives the next address.
unsafe fn jump(instruction: &Instruction, registers: &mut Registers) -> u64 {
    // SAFETY: the instruction reads this word.
    let word = |address: u64| unsafe { (address as *const u64).read_unaligned() };
    let stack = registers.general[RSP];
    if instruction.mnemonic() == Mnemonic::Ret {
        let popped = if instruction.op_count() == 0 { 0 } else { instruction.immediate16() };
        registers.general[RSP] += 8 + u64::from(popped);
        return word(stack);
    }
    let target = match instruction.op0_kind() {
        OpKind::Register => registers.general[instruction.op0_register().number()],
        OpKind::Memory => word(registers.address(instruction)),
        _ => instruction.near_branch_target(),
    };
    let is_taken = match instruction.mnemonic() {
        Mnemonic::Call => {
            registers.general[RSP] -= 8;
            // SAFETY: the instruction writes this word.
            unsafe { ((stack - 8) as *mut u64).write_unaligned(instruction.next_ip()) };
            true
        }
        Mnemonic::Jrcxz => registers.general[RCX] == 0,
        _ => registers.holds(instruction.condition_code()),
    };
    if is_taken { target } else { instruction.next_ip() }
}

/// Executes `cpuid`, `xgetbv` or `syscall` as `machine` would.
unsafe fn answer(
    instruction: &Instruction,
    stub: Stub,
    registers: &mut Registers,
    machine: &mut Machine,
) -> Result<(), Fault> {
    use libc::{SYS_arch_prctl, SYS_clone, SYS_clone3, SYS_vfork};
    let general = &mut registers.general;
    match instruction.mnemonic() {
        Mnemonic::Cpuid => {
            let answer = machine.cpuid(general[RAX] as u32, general[RCX] as u32);
            [general[RAX], general[RBX], general[RCX], general[RDX]] =
                [answer.eax, answer.ebx, answer.ecx, answer.edx].map(u64::from);
        }
        // SAFETY: it is the thread's own instruction.
        Mnemonic::Xgetbv if general[RCX] as u32 != 0 => unsafe { stub(registers) },
        Mnemonic::Xgetbv => [general[RAX], general[RDX]] = [machine.xcr0(), 0],
        _ if [SYS_clone, SYS_clone3, SYS_vfork].contains(&(general[RAX] as i64)) => {
            return Err(Fault::Undefined("a run cannot start threads or processes"));
        }
        // SAFETY: these are the arguments of the thread's own call.
        _ => unsafe {
            let is_prctl = general[RAX] as i64 == SYS_arch_prctl;
            match is_prctl.then(|| machine.arch_prctl(general[RDI], general[RSI])).flatten() {
                Some(result) => general[RAX] = result as u64,
                None => stub(registers),
            }
        },
    }
    Ok(())
}
