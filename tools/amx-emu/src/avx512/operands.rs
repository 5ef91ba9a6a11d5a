//! Reads and writes an instruction's operands, with broadcasts and masks.

use bytemuck::{Pod, Zeroable};
use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use crate::registers::{Registers, Vector};

pub(super) struct Operands<'a> {
    pub instruction: &'a Instruction,
    pub registers: &'a mut Registers,
}

impl<'a> Operands<'a> {
    /// # Safety
    ///
    /// The methods read and write the instruction's memory operand.
    pub unsafe fn new(instruction: &'a Instruction, registers: &'a mut Registers) -> Self {
        Self { instruction, registers }
    }

    pub fn mnemonic(&self) -> Mnemonic {
        self.instruction.mnemonic()
    }

    pub fn immediate(&self) -> usize {
        self.instruction.immediate8().into()
    }

    pub fn is_memory(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Memory
    }

    pub fn is_immediate(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Immediate8
    }

    pub fn bytes(&self, operand: u32) -> usize {
        if self.is_memory(operand) {
            self.instruction.memory_size().size()
        } else {
            self.instruction.op_register(operand).size()
        }
    }

    /// How many elements of type `T` an operand has.
    pub fn count<T>(&self, operand: u32) -> usize {
        self.bytes(operand) / size_of::<T>()
    }

    pub fn mask(&self) -> u64 {
        match self.instruction.op_mask() {
            Register::None => u64::MAX,
            mask => self.registers.masks[mask.number()],
        }
    }

    /// An operand whose elements each give one of the result. Those masked off are not read.
    #[inline]
    pub fn source(&self, operand: u32) -> Vector {
        self.read(operand, self.mask())
    }

    /// All of an operand, whatever the mask.
    #[inline]
    pub fn whole(&self, operand: u32) -> Vector {
        self.read(operand, u64::MAX)
    }

    #[inline]
    fn read(&self, operand: u32, mask: u64) -> Vector {
        let (mut value, register) = (Vector::zeroed(), self.instruction.op_register(operand));
        if register.is_vector_register() {
            value = self.registers.vectors[register.number()];
        } else if register.is_k() {
            value.elements()[0] = self.registers.masks[register.number()];
        } else if register.is_gpr() {
            value.elements()[0] = self.registers.general[register.number()];
        } else {
            let is_broadcast = self.instruction.is_broadcast();
            self.for_each_piece(
                if is_broadcast { u64::MAX } else { mask },
                |memory, start, len| {
                    // SAFETY: the instruction reads these bytes.
                    unsafe { value.0[start..][..len].as_mut_ptr().copy_from(memory, len) };
                },
            );
            let mut filled = if is_broadcast { self.bytes(operand) } else { 64 };
            while filled < 64 {
                value.0.copy_within(..filled, filled);
                filled *= 2;
            }
        }
        value
    }

    /// Gives `piece` the address, the offset and the length of what `mask` selects in memory.
    #[inline]
    fn for_each_piece(&self, mask: u64, mut piece: impl FnMut(*mut u8, usize, usize)) {
        let address = self.registers.address(self.instruction) as *mut u8;
        let size = self.instruction.memory_size();
        let len = if mask == u64::MAX { size.size() } else { size.element_size() };
        for index in (0..size.size() / len).filter(|index| mask >> index & 1 != 0) {
            piece(address.wrapping_add(index * len), index * len, len);
        }
    }

    /// Sets every element of the destination that the mask selects.
    #[inline]
    pub fn fill<T: Pod>(&mut self, element: impl Fn(usize) -> T) {
        self.fill_first(self.count::<T>(0), element);
    }

    /// [`fill`](Self::fill) for `count` elements. The rest of a register is cleared.
    #[inline]
    pub fn fill_first<T: Pod>(&mut self, count: usize, element: impl Fn(usize) -> T) {
        let mut value = Vector::zeroed();
        for (index, out) in value.elements()[..count].iter_mut().enumerate() {
            *out = element(index);
        }
        self.write(&value, count, size_of::<T>(), self.mask());
    }

    /// Writes the first `count` elements of `value`, whose others are zero.
    pub fn write(&mut self, value: &Vector, count: usize, element_bytes: usize, mask: u64) {
        let register = self.instruction.op0_register();
        if register.is_vector_register() {
            let destination = &mut self.registers.vectors[register.number()];
            let old = std::mem::replace(destination, *value);
            let old = if self.instruction.zeroing_masking() { Vector::zeroed() } else { old };
            for index in
                (0..if mask == u64::MAX { 0 } else { count }).filter(|i| mask >> i & 1 == 0)
            {
                let bytes = index * element_bytes..(index + 1) * element_bytes;
                destination.0[bytes.clone()].copy_from_slice(&old.0[bytes]);
            }
        } else if register.is_k() {
            self.registers.masks[register.number()] = value.get(0);
        } else if register.is_gpr() {
            self.registers.general[register.number()] = value.get(0);
        } else {
            self.for_each_piece(mask, |memory, start, len| {
                // SAFETY: the instruction writes these bytes.
                unsafe { value.0[start..][..len].as_ptr().copy_to(memory, len) };
            });
        }
    }

    /// Maps each element of the source to one of the destination, which may have another size.
    #[inline]
    pub fn unary<S: Pod, T: Pod>(&mut self, map: impl Fn(S) -> T) {
        let (a, mut count) = (self.source(1), self.count::<T>(0));
        if size_of::<S>() > size_of::<T>() && !self.instruction.is_broadcast() {
            count = self.count::<S>(1);
        }
        self.fill_first(count, |i| map(a.get(i)));
    }

    #[inline]
    pub fn binary<T: Pod>(&mut self, map: impl Fn(T, T) -> T) {
        let (a, b) = (self.source(1), self.source(2));
        self.fill(|i| map(a.get(i), b.get(i)));
    }

    /// The first argument is the destination's old element.
    #[inline]
    pub fn ternary<T: Pod>(&mut self, map: impl Fn(T, T, T) -> T) {
        let (a, b, c) = (self.whole(0), self.source(1), self.source(2));
        self.fill(|i| map(a.get(i), b.get(i), c.get(i)));
    }

    /// Sets the lowest element, and takes the next ones from operand 1.
    pub fn scalar<T: Pod>(&mut self, lowest: T) {
        let mut value = self.whole(1);
        value.0[16..].fill(0);
        value.elements()[0] = lowest;
        self.write(&value, 1, size_of::<T>(), self.mask());
    }

    /// Sets a mask register from each pair of elements.
    pub fn test<T: Pod>(&mut self, holds: impl Fn(T, T) -> bool) {
        let (a, b) = (self.source(1), self.source(2));
        let bits = (0..self.count::<T>(1)).map(|i| u64::from(holds(a.get(i), b.get(i))) << i);
        let bits = bits.sum::<u64>() & self.mask();
        self.registers.masks[self.instruction.op0_register().number()] = bits;
    }
}
