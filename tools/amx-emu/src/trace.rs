//! What [`trace`](crate::trace()) reports of each instruction.

use iced_x86::{Instruction, Register};

/// One executed instruction.
pub struct Executed<'a> {
    /// As decoded.
    pub instruction: &'a Instruction,
    /// The registers whose values it needs, but for tiles.
    pub reads: RegisterSet,
    /// The registers that it changes, but for tiles.
    pub writes: RegisterSet,
    /// What it reads or prefetches. The stack traffic of pushes, pops and calls is left out.
    pub load: Option<Access>,
    /// What it writes.
    pub store: Option<Access>,
}

/// Rows of bytes in memory. Only a tile has more than one.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The first byte.
    pub address: u64,
    /// The length of a row.
    pub bytes: u64,
    /// How many rows there are.
    pub rows: u64,
    /// From the start of one row to the next. It wraps.
    pub stride: u64,
}

impl Access {
    pub(crate) fn plain(address: u64, bytes: u64) -> Self {
        Self { address, bytes, rows: 1, stride: 0 }
    }

    /// The first byte of each row.
    pub fn starts(self) -> impl Iterator<Item = u64> {
        (0..self.rows).map(move |row| self.address.wrapping_add(row.wrapping_mul(self.stride)))
    }
}

/// Some of the general, vector and mask registers and the flags. Each has a number below 64.
#[derive(Clone, Copy, Default)]
pub struct RegisterSet(pub(crate) u64);

impl RegisterSet {
    pub(crate) const VECTORS: usize = 16;
    pub(crate) const MASKS: usize = 48;
    pub(crate) const FLAGS: usize = 56;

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

    pub(crate) fn contains(self, number: usize) -> bool {
        self.0 >> number & 1 != 0
    }
}
