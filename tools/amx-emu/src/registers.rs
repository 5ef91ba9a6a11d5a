//! The registers of the code that is being emulated.

use bytemuck::{Pod, Zeroable};
use iced_x86::{ConditionCode, Instruction, Register};

pub(crate) const RAX: usize = 0;
pub(crate) const RCX: usize = 1;
pub(crate) const RDX: usize = 2;
pub(crate) const RBX: usize = 3;
pub(crate) const RSP: usize = 4;
pub(crate) const RSI: usize = 6;
pub(crate) const RDI: usize = 7;

pub(crate) const CARRY: u64 = 1;
pub(crate) const PARITY: u64 = 1 << 2;
const ADJUST: u64 = 1 << 4;
pub(crate) const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const OVERFLOW: u64 = 1 << 11;

/// A 512-bit value.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Vector(pub [u8; 64]);

impl Vector {
    /// Element `index`, which wraps around.
    #[inline(always)]
    pub fn get<T: Pod>(&self, index: usize) -> T {
        let elements: &[T] = bytemuck::cast_slice(&self.0);
        elements[index % elements.len()]
    }

    #[inline(always)]
    pub fn elements<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Registers {
    /// In the order of their encodings.
    pub general: [u64; 16],
    pub rip: u64,
    pub flags: u64,
    /// The emulator's own stack pointer, while an instruction has the real one.
    pub own_stack: u64,
    pub masks: [u64; 8],
    pub vectors: [Vector; 32],
}

impl Registers {
    /// The address of the instruction's memory operand, without its index register.
    #[inline(always)]
    pub fn base_address(&self, instruction: &Instruction) -> u64 {
        let base = match instruction.memory_base() {
            // The decoder has already added the instruction pointer.
            Register::None | Register::RIP => 0,
            register => self.general[register.number()],
        };
        base.wrapping_add(instruction.memory_displacement64())
    }

    /// The index register times its scale: for a tile, the stride.
    #[inline(always)]
    pub fn scaled_index(&self, instruction: &Instruction) -> u64 {
        let index = instruction.memory_index();
        let value = if index.is_gpr() { self.general[index.number()] } else { 0 };
        value.wrapping_mul(instruction.memory_index_scale().into())
    }

    #[inline(always)]
    pub fn address(&self, instruction: &Instruction) -> u64 {
        self.base_address(instruction).wrapping_add(self.scaled_index(instruction))
    }

    /// Sets these arithmetic flags and clears the others.
    pub fn set_flags(&mut self, flags: u64) {
        self.flags = self.flags & !(CARRY | PARITY | ADJUST | ZERO | SIGN | OVERFLOW) | flags;
    }

    pub fn holds(&self, condition: ConditionCode) -> bool {
        let is = |flag: u64| self.flags & flag != 0;
        let less = is(SIGN) != is(OVERFLOW);
        match condition {
            ConditionCode::o => is(OVERFLOW),
            ConditionCode::no => !is(OVERFLOW),
            ConditionCode::b => is(CARRY),
            ConditionCode::ae => !is(CARRY),
            ConditionCode::e => is(ZERO),
            ConditionCode::ne => !is(ZERO),
            ConditionCode::be => is(CARRY | ZERO),
            ConditionCode::a => !is(CARRY | ZERO),
            ConditionCode::s => is(SIGN),
            ConditionCode::ns => !is(SIGN),
            ConditionCode::p => is(PARITY),
            ConditionCode::np => !is(PARITY),
            ConditionCode::l => less,
            ConditionCode::ge => !less,
            ConditionCode::le => less || is(ZERO),
            ConditionCode::g => !less && !is(ZERO),
            ConditionCode::None => true,
        }
    }

    /// Clears the first sixteen vector registers from byte `start` on.
    pub fn clear_vectors_from(&mut self, start: usize) {
        self.vectors[..16].iter_mut().for_each(|vector| vector.0[start..].fill(0));
    }
}

/// Some of the general, vector and mask registers and the flags. Each has a number below 64.
#[derive(Clone, Copy, Default)]
pub(crate) struct RegisterSet(pub u64);

impl RegisterSet {
    pub const VECTORS: usize = 16;
    pub const MASKS: usize = 48;
    pub const FLAGS: usize = 56;

    /// The set of the whole register that `register` is part of. It is empty for other kinds.
    pub fn of(register: Register) -> Self {
        let first = match register {
            _ if register.is_gpr() => 0,
            _ if register.is_vector_register() => Self::VECTORS,
            _ if register.is_k() => Self::MASKS,
            _ => return Self(0),
        };
        Self(1 << (first + register.full_register().number()))
    }

    /// The number of each register in the set.
    pub fn numbers(self) -> impl Iterator<Item = usize> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let number = (rest != 0).then(|| rest.trailing_zeros() as usize);
            rest &= rest.wrapping_sub(1);
            number
        })
    }

    pub fn contains(self, number: usize) -> bool {
        self.0 >> number & 1 != 0
    }
}
