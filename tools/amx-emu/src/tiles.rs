//! One thread's tile registers, and the faults that guard them.

use bytemuck::{Zeroable, must_cast_mut, must_cast_ref};
use iced_x86::{Instruction, Mnemonic};

use crate::Machine;
use crate::machine::is_granted_to_process;
use crate::products::{Elements, Tile, multiply};
use crate::registers::Registers;

/// Why an instruction did not complete.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    /// #UD, which Linux delivers as SIGILL.
    Undefined(&'static str),
    /// #GP, which Linux delivers as SIGSEGV.
    Protection(&'static str),
}

fn require(condition: bool, fault: Fault) -> Result<(), Fault> {
    if condition { Ok(()) } else { Err(fault) }
}

const PALETTE: usize = 0;
const START_ROW: usize = 1;
const ROW_BYTES: usize = 16;
const ROWS: usize = 48;

#[derive(Zeroable)]
pub(crate) struct Tiles {
    /// As `sttilecfg` writes it.
    config: [u8; 64],
    data: [Tile; 8],
}

#[derive(Clone, Copy)]
struct Shape {
    rows: usize,
    bytes: usize,
}

fn shape(config: &[u8; 64], tile: usize) -> Shape {
    let bytes = u16::from_le_bytes(config[ROW_BYTES..].as_chunks().0[tile]).into();
    Shape { rows: config[ROWS + tile].into(), bytes }
}

/// The elements of a product instruction.
pub(crate) fn product_of(mnemonic: Mnemonic) -> Option<Elements> {
    let bytes = |a_is_signed, b_is_signed| Some(Elements::Bytes { a_is_signed, b_is_signed });
    match mnemonic {
        Mnemonic::Tdpbssd => bytes(true, true),
        Mnemonic::Tdpbsud => bytes(true, false),
        Mnemonic::Tdpbusd => bytes(false, true),
        Mnemonic::Tdpbuud => bytes(false, false),
        Mnemonic::Tdpbf16ps => Some(Elements::Bf16),
        _ => None,
    }
}

impl Tiles {
    /// Without a `machine`, AMX is there, and is granted if an earlier run has asked for it.
    ///
    /// # Safety
    ///
    /// It reads and writes the memory that the instruction would.
    pub unsafe fn execute(
        &mut self,
        instruction: &Instruction,
        registers: &Registers,
        machine: Option<&Machine>,
    ) -> Result<(), Fault> {
        let allows = |has: fn(&Machine) -> bool| machine.is_none_or(has);
        require(allows(Machine::has_tiles), Fault::Undefined("the machine has no tiles"))?;
        let address = registers.address(instruction);
        match instruction.mnemonic() {
            Mnemonic::Ldtilecfg => {
                // SAFETY: the instruction reads these bytes.
                return self.configure(unsafe { (address as *const [u8; 64]).read() });
            }
            Mnemonic::Sttilecfg => {
                // SAFETY: the instruction writes these bytes.
                unsafe { (address as *mut [u8; 64]).write(self.config) };
                return Ok(());
            }
            Mnemonic::Tilerelease => return self.configure([0; 64]),
            _ => {}
        }
        let is_granted = machine.map_or_else(is_granted_to_process, Machine::has_granted);
        require(is_granted, Fault::Undefined("AMX was not granted"))?;

        let tile = |operand| instruction.op_register(operand).number();
        match instruction.mnemonic() {
            Mnemonic::Tilezero => {
                self.usable(tile(0))?;
                self.data[tile(0)] = Zeroable::zeroed();
            }
            Mnemonic::Tileloadd | Mnemonic::Tileloaddt1 => {
                let (start, bytes, addresses) =
                    self.rows_in_memory(tile(0), instruction, registers)?;
                let rows = &mut self.data[tile(0)][start..];
                rows.fill([0; 16]);
                for (row, address) in rows.iter_mut().zip(addresses) {
                    let row = must_cast_mut::<_, [u8; 64]>(row).as_mut_ptr();
                    // SAFETY: the instruction reads these bytes, and a row holds up to 64.
                    unsafe { row.copy_from(address as *const u8, bytes) };
                }
            }
            Mnemonic::Tilestored => {
                let (start, bytes, addresses) =
                    self.rows_in_memory(tile(1), instruction, registers)?;
                for (row, address) in self.data[tile(1)][start..].iter().zip(addresses) {
                    let row = must_cast_ref::<_, [u8; 64]>(row).as_ptr();
                    // SAFETY: the instruction writes these bytes, and a row holds up to 64.
                    unsafe { row.copy_to(address as *mut u8, bytes) };
                }
            }
            mnemonic => {
                let elements = product_of(mnemonic).ok_or(Fault::Undefined("it is unknown"))?;
                let exists = mnemonic != Mnemonic::Tdpbf16ps || allows(|m| m.has_amx_bf16);
                require(exists, Fault::Undefined("the machine has no AMX-BF16"))?;
                self.multiply(elements, [tile(0), tile(1), tile(2)])?;
                self.data[tile(0)][0][0] ^= u32::from(machine.is_some_and(|m| m.miscalculates));
            }
        }
        self.config[START_ROW] = 0;
        Ok(())
    }

    fn configure(&mut self, config: [u8; 64]) -> Result<(), Fault> {
        if config[PALETTE] != 0 {
            require(config[PALETTE] == 1, Fault::Protection("there is no such palette"))?;
            let mut reserved = [2..16, 32..48, 56..64].into_iter().flatten();
            require(reserved.all(|i| config[i] == 0), Fault::Protection("a reserved byte is set"))?;
            for tile in 0..8 {
                let Shape { rows, bytes } = shape(&config, tile);
                require(rows <= 16 && bytes <= 64, Fault::Protection("a tile is too large"))?;
                require((rows == 0) == (bytes == 0), Fault::Protection("a tile is half empty"))?;
            }
        }
        self.config = if config[PALETTE] == 0 { [0; 64] } else { config };
        self.data = Zeroable::zeroed();
        Ok(())
    }

    fn usable(&self, tile: usize) -> Result<Shape, Fault> {
        require(self.config[PALETTE] != 0, Fault::Undefined("the tiles are not configured"))?;
        let shape = shape(&self.config, tile);
        require(shape.rows > 0, Fault::Undefined("a tile is empty")).map(|()| shape)
    }

    fn of_whole_elements(&self, tile: usize) -> Result<Shape, Fault> {
        let shape = self.usable(tile)?;
        require(shape.bytes % 4 == 0, Fault::Undefined("a row is not whole elements"))?;
        Ok(shape)
    }

    /// The row that a load or a store starts at, the bytes of a row, and the address of each.
    fn rows_in_memory(
        &self,
        tile: usize,
        instruction: &Instruction,
        registers: &Registers,
    ) -> Result<(usize, usize, impl Iterator<Item = u64> + use<>), Fault> {
        let Shape { rows, bytes } = self.of_whole_elements(tile)?;
        let (start, stride) = (self.config[START_ROW].into(), registers.scaled_index(instruction));
        require(start < rows, Fault::Undefined("the start row is outside the tile"))?;
        let base = registers.base_address(instruction);
        let address = move |row: usize| base.wrapping_add(stride.wrapping_mul(row as u64));
        Ok((start, bytes, (start..rows).map(address)))
    }

    fn multiply(&mut self, elements: Elements, tiles: [usize; 3]) -> Result<(), Fault> {
        let [c, a, b] = tiles.map(|tile| self.of_whole_elements(tile));
        let (c, a, b) = (c?, a?, b?);
        let fit = c.rows == a.rows && c.bytes == b.bytes && a.bytes / 4 == b.rows;
        require(fit, Fault::Undefined("the shapes of its tiles do not fit"))?;
        let distinct = self.data.get_disjoint_mut(tiles);
        let [sums, left, right] = distinct.map_err(|_| Fault::Undefined("it repeats a tile"))?;
        multiply(elements, &mut sums[..c.rows], left, &right[..b.rows]);
        sums.iter_mut().for_each(|row| row[c.bytes / 4..].fill(0));
        Ok(())
    }
}
