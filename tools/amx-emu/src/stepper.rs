//! Executes a thread's instructions one at a time.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Zeroable;
use iced_x86::{Instruction, Mnemonic, OpKind};

use crate::decode::{Action, Decoded, Program};
use crate::native::Stub;
use crate::registers::{RAX, RBX, RCX, RDI, RDX, RSI, RSP, Registers};
use crate::tiles::{Accesses, Fault, Tiles, product_of};
use crate::{Access, Executed, Machine, RegisterSet, avx512, host};

/// After a trap, so many native instructions in a row cost as much as another trap.
const PATIENCE: usize = 64;

pub(crate) static TILE_PRODUCTS: AtomicU64 = AtomicU64::new(0);

/// What [`trace`](crate::trace()) was given.
pub(crate) struct Run<'a> {
    pub machine: &'a mut Machine,
    pub observer: &'a mut dyn FnMut(&Executed<'_>),
}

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

    /// Goes on from an instruction that trapped, until the real CPU can take over again. With a
    /// `run`, that is after its second marker.
    ///
    /// # Safety
    ///
    /// `registers` must be those of a suspended thread, which is what this executes.
    pub unsafe fn resume(&mut self, mut run: Option<Run<'_>>) -> Result<(), (Instruction, Fault)> {
        let Self { registers, program, tiles } = self;
        let (mut is_first, mut native_streak) = (true, 0);
        let holds_zmm = host::vector_bytes() == 64;
        loop {
            // SAFETY: it is the thread's next instruction.
            let decoded = unsafe { program.at(registers.rip) };
            let Decoded { instruction, action, reads, writes, .. } = decoded;
            let mut accesses =
                if run.is_some() { accesses(decoded, registers) } else { (None, None) };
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
                        let machine = run.as_ref().map(|run| &*run.machine);
                        accesses = tiles.execute(instruction, registers, machine).map_err(fail)?;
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
                        answer(instruction, stub, registers, run.machine).map_err(fail)?;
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

            if let Some(run) = &mut run {
                let (load, store) = accesses;
                (run.observer)(&Executed {
                    instruction,
                    reads: *reads,
                    writes: *writes,
                    load,
                    store,
                });
            } else if native_streak > PATIENCE {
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

/// What an instruction is about to read and write, unless it is a tile's.
fn accesses(decoded: &Decoded, registers: &Registers) -> Accesses {
    let instruction = &decoded.instruction;
    let bytes = (instruction.memory_size().size() as u64).max(1);
    if instruction.is_string_instruction() {
        let count = if instruction.has_rep_prefix() { registers.general[RCX] } else { 1 };
        let at = |register| Access::plain(registers.general[register], count * bytes);
        let stores = instruction.op0_kind() == OpKind::MemoryESRDI;
        return (decoded.reads.contains(RSI).then(|| at(RSI)), stores.then(|| at(RDI)));
    }
    let access = || Access::plain(registers.address(instruction), bytes);
    (decoded.loads.then(access), decoded.stores.then(access))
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
