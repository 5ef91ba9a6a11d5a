//! Runs one instruction on the real CPU, with its registers taken from [`Registers`].
//!
//! Each instruction gets a *stub*: load what it uses, execute it, store what it changed.

use std::mem::offset_of;

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};
use memmap2::MmapMut;

use crate::host;
use crate::registers::RegisterSet;
use crate::registers::{RSP, Registers, Vector};

pub(crate) type Stub = unsafe extern "sysv64" fn(*mut Registers);

const ARENA_BYTES: usize = 32 << 20;

/// More than `xrstor`, which uses every register, needs.
const STUB_BYTES: usize = 2048;

pub(crate) struct Stubs {
    arena: MmapMut,
    used: usize,
    encoder: Encoder,
}

impl Stubs {
    pub fn new() -> Self {
        let mut arena = MmapMut::map_anon(ARENA_BYTES).expect("cannot map memory for stubs");
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        // SAFETY: the range is the mapping's own, and it stays readable and writable.
        let status = unsafe { libc::mprotect(arena.as_mut_ptr().cast(), ARENA_BYTES, protection) };
        assert_eq!(status, 0, "cannot make memory executable");
        let encoder = Encoder::try_with_capacity(64, STUB_BYTES).expect("64 is a bitness");
        Self { arena, used: 0, encoder }
    }

    pub fn is_full(&self) -> bool {
        self.used + STUB_BYTES > ARENA_BYTES
    }

    /// No earlier stub may be called after this.
    pub fn clear(&mut self) {
        self.used = 0;
    }

    /// The stub of an instruction that does not jump.
    pub fn add(
        &mut self,
        instruction: Instruction,
        reads: RegisterSet,
        writes: RegisterSet,
    ) -> Result<Stub, IcedError> {
        let outcome = encode(&mut self.encoder, instruction, reads, writes);
        let mut code = self.encoder.take_buffer();
        let place = &mut self.arena[self.used..][..code.len()];
        place.copy_from_slice(&code);
        self.used += code.len().next_multiple_of(16);
        code.clear();
        self.encoder.set_buffer(code);
        // SAFETY: the memory is executable, and `encode` wrote a function of this type.
        outcome.map(|()| unsafe { std::mem::transmute::<*mut u8, Stub>(place.as_mut_ptr()) })
    }
}

fn encode(
    encoder: &mut Encoder,
    mut instruction: Instruction,
    reads: RegisterSet,
    writes: RegisterSet,
) -> Result<(), IcedError> {
    use Register::*;
    let mut emit = |next: Result<Instruction, IcedError>| encoder.encode(&next?, 0).map(drop);
    let used = RegisterSet(reads.0 | writes.0);
    // The first ones need no REX prefix, which an instruction with `ah` cannot have.
    let mut free = [RSI, RDI, RCX, RDX, RAX, RBX, RBP, R8, R9, R10, R11, R12, R13]
        .into_iter()
        .filter(|register| !used.contains(register.number()));
    let mut take = || free.next().expect("no instruction uses twelve registers");
    let (pointer, base) = (take(), take());
    let field = |offset: usize| MemoryOperand::with_base_displ(base, offset as i64);
    let (flags, own_stack) = (offset_of!(Registers, flags), offset_of!(Registers, own_stack));
    let callee_saved = [RBX, RBP, R12, R13, R14, R15]
        .into_iter()
        .filter(|saved| used.contains(saved.number()) || [pointer, base].contains(saved));

    for register in callee_saved.clone() {
        emit(Instruction::with1(Code::Push_r64, register))?;
    }
    emit(Instruction::with2(Code::Mov_r64_rm64, base, RDI))?;
    if used.contains(RegisterSet::FLAGS) {
        emit(Instruction::with1(Code::Push_rm64, field(flags)))?;
        emit(Ok(Instruction::with(Code::Popfq)))?;
    }
    if used.contains(self::RSP) {
        emit(Instruction::with2(Code::Mov_rm64_r64, field(own_stack), Register::RSP))?;
    }
    // What is written is loaded too, since it may be written in part or not at all.
    for place in used.numbers().filter_map(Place::of) {
        emit(Instruction::with2(place.load, place.register, field(place.offset)))?;
    }
    if instruction.is_ip_rel_memory_operand() {
        emit(Instruction::with2(
            Code::Mov_r64_imm64,
            pointer,
            instruction.ip_rel_memory_address(),
        ))?;
        instruction.set_memory_base(pointer);
        instruction.set_memory_displacement64(0);
        instruction.set_memory_displ_size(0);
    }

    emit(Ok(instruction))?;

    for place in writes.numbers().filter_map(Place::of) {
        emit(Instruction::with2(place.store, field(place.offset), place.register))?;
    }
    if used.contains(self::RSP) {
        emit(Instruction::with2(Code::Mov_r64_rm64, Register::RSP, field(own_stack)))?;
    }
    if writes.contains(RegisterSet::FLAGS) {
        emit(Ok(Instruction::with(Code::Pushfq)))?;
        emit(Instruction::with1(Code::Pop_rm64, field(flags)))?;
    }
    if used.contains(RegisterSet::FLAGS) {
        emit(Ok(Instruction::with(Code::Cld)))?;
    }
    if host::vector_bytes() > 16 && (used.0 >> RegisterSet::VECTORS) as u16 != 0 {
        emit(Ok(Instruction::with(Code::VEX_Vzeroupper)))?;
    }
    for register in callee_saved.rev() {
        emit(Instruction::with1(Code::Pop_r64, register))?;
    }
    emit(Ok(Instruction::with(Code::Retnq)))
}

/// A real register, where it is kept in [`Registers`], and how it gets there and back.
struct Place {
    register: Register,
    offset: usize,
    load: Code,
    store: Code,
}

impl Place {
    fn of(number: usize) -> Option<Self> {
        use Code::*;
        let place = |first: Register, index: usize, offset: usize, (load, store)| {
            Some(Self { register: first + index as u32, offset, load, store })
        };
        match number {
            ..RegisterSet::VECTORS => {
                let offset = offset_of!(Registers, general) + number * size_of::<u64>();
                place(Register::RAX, number, offset, (Mov_r64_rm64, Mov_rm64_r64))
            }
            RegisterSet::VECTORS..RegisterSet::MASKS => {
                let index = number - RegisterSet::VECTORS;
                let (first, codes) = match host::vector_bytes() {
                    64 => (
                        Register::ZMM0,
                        (EVEX_Vmovups_zmm_k1z_zmmm512, EVEX_Vmovups_zmmm512_k1z_zmm),
                    ),
                    32 => (Register::YMM0, (VEX_Vmovups_ymm_ymmm256, VEX_Vmovups_ymmm256_ymm)),
                    _ => (Register::XMM0, (Movups_xmm_xmmm128, Movups_xmmm128_xmm)),
                };
                place(
                    first,
                    index,
                    offset_of!(Registers, vectors) + index * size_of::<Vector>(),
                    codes,
                )
            }
            RegisterSet::MASKS..RegisterSet::FLAGS => {
                let index = number - RegisterSet::MASKS;
                let offset = offset_of!(Registers, masks) + index * size_of::<u64>();
                place(Register::K0, index, offset, (VEX_Kmovq_kr_km64, VEX_Kmovq_m64_kr))
            }
            _ => None,
        }
    }
}
