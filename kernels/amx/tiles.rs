//! The tile instructions. Every tile has one role, which fixes its shape:
//!
//! ```text
//!                    tmm6: panel 0   tmm7: panel 1     depth / 4 lines each
//! tmm4: rows 0–15    tmm0            tmm1              16 lines of sums each
//! tmm5: rows 16–31   tmm2            tmm3
//! 16 × depth bytes
//! ```
//!
//! A line of weights holds four bytes along K for each column: four int8 codes or two bf16 values.

use std::arch::asm;
use std::marker::PhantomData;

use bytemuck::Zeroable;

use crate::kernels::{Cpu, Features};
use crate::quant::{LINE_BYTES, Line};

/// The rows of a tile. It is a panel wide.
pub(super) const TILE_M: usize = 16;

/// The most bytes along K that one product takes.
pub(super) const MAX_DEPTH: usize = 64;

/// A tile of i32 or f32 sums, in memory.
pub(super) type TileSums = [Line; TILE_M];

const X: usize = 4;
const WEIGHTS: usize = 6;

/// The operand of `ldtilecfg`.
#[derive(Zeroable)]
#[repr(C, align(64))]
struct Config {
    palette: u8,
    start_row: u8,
    reserved: [u8; 14],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// Executes one instruction that changes tiles. The compiler never puts anything in them.
macro_rules! on_tiles {
    ($template:literal, $($operands:tt)*) => {
        asm!(
            $template,
            $($operands)*,
            out("tmm0") _, out("tmm1") _, out("tmm2") _, out("tmm3") _,
            out("tmm4") _, out("tmm5") _, out("tmm6") _, out("tmm7") _,
            options(nostack, preserves_flags),
        )
    };
}

/// Proof that this thread's tiles are configured as drawn above. Dropping it restores the
/// configuration that it found, because other libraries load theirs once and trust it.
///
/// Only kernel code runs while one lives, so nothing else configures the tiles meanwhile.
pub(super) struct Tiles {
    found: Config,
    depth: usize,
    has_bf16: bool,
    same_thread: PhantomData<*const ()>,
}

impl Tiles {
    /// Panics if `cpu` may not use tiles, which selection rules out.
    pub fn new(cpu: Cpu, depth: usize) -> Self {
        assert!(cpu.features().contains(Features::TILES_GRANTED));
        assert!((4..=MAX_DEPTH).contains(&depth) && depth.is_multiple_of(4));
        let mut config = Config { palette: 1, ..Zeroable::zeroed() };
        config.row_bytes[..8].fill(LINE_BYTES as u16);
        config.row_bytes[X..WEIGHTS].fill(depth as u16);
        config.rows[..WEIGHTS].fill(TILE_M as u8);
        config.rows[WEIGHTS..8].fill((depth / 4) as u8);
        let mut found = Config::zeroed();
        // SAFETY: `cpu` proves that there is palette 1, which allows these shapes. Each operand
        // has 64 bytes.
        unsafe {
            asm!("sttilecfg [{}]", in(reg) &raw mut found, options(nostack, preserves_flags));
            on_tiles!("ldtilecfg [{}]", in(reg) &raw const config);
        }
        let has_bf16 = cpu.features().contains(Features::AMX_BF16);
        Self { found, depth, has_bf16, same_thread: PhantomData }
    }

    #[inline(always)]
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Loads sixteen rows of X that follow each other, for the top or the bottom `HALF`.
    #[inline(always)]
    pub fn load_x<const HALF: usize>(&self, words: &[u32]) {
        const { assert!(HALF < 2) };
        assert!(size_of_val(words) >= TILE_M * self.depth);
        // SAFETY: the tile has sixteen rows of `depth` bytes, which are all in `words`.
        unsafe {
            on_tiles!("tileloadd tmm{}, [{} + {}]", const X + HALF, in(reg) words.as_ptr(), in(reg) self.depth);
        }
    }

    #[inline(always)]
    pub fn load_weights<const PANEL: usize>(&self, lines: &[Line]) {
        const { assert!(PANEL < 2) };
        assert!(lines.len() >= self.depth / 4);
        // SAFETY: the tile has `depth / 4` rows of a line, which are all in `lines`.
        unsafe {
            on_tiles!("tileloadd tmm{}, [{} + {}]", const WEIGHTS + PANEL, in(reg) lines.as_ptr(), in(reg) LINE_BYTES);
        }
    }

    #[inline(always)]
    pub fn zero_sums<const HALF: usize, const PANEL: usize>(&self) {
        // SAFETY: the tile is configured.
        unsafe { on_tiles!("tilezero tmm{}", const sums(HALF, PANEL)) };
    }

    #[inline(always)]
    pub fn load_sums<const HALF: usize, const PANEL: usize>(&self, lines: &TileSums) {
        // SAFETY: the tile has the shape of `lines`.
        unsafe {
            on_tiles!("tileloadd tmm{}, [{} + {}]", const sums(HALF, PANEL), in(reg) lines.as_ptr(), in(reg) LINE_BYTES);
        }
    }

    #[inline(always)]
    pub fn store_sums<const HALF: usize, const PANEL: usize>(&self, lines: &mut TileSums) {
        // SAFETY: the tile has the shape of `lines`.
        unsafe {
            on_tiles!("tilestored [{1} + {2}], tmm{0}", const sums(HALF, PANEL), in(reg) lines.as_mut_ptr(), in(reg) LINE_BYTES);
        }
    }

    /// Adds products of signed bytes to i32 sums.
    #[inline(always)]
    pub fn add_int8<const HALF: usize, const PANEL: usize>(&self) {
        // SAFETY: the CPU has AMX-INT8. The three tiles differ, and their shapes fit.
        unsafe {
            on_tiles!("tdpbssd tmm{}, tmm{}, tmm{}", const sums(HALF, PANEL), const X + HALF, const WEIGHTS + PANEL);
        }
    }

    /// Adds products of bf16 values to f32 sums. It takes subnormals for zero, and gives none.
    #[inline(always)]
    pub fn add_bf16<const HALF: usize, const PANEL: usize>(&self) {
        assert!(self.has_bf16);
        // SAFETY: the CPU has AMX-BF16. The three tiles differ, and their shapes fit.
        unsafe {
            on_tiles!("tdpbf16ps tmm{}, tmm{}, tmm{}", const sums(HALF, PANEL), const X + HALF, const WEIGHTS + PANEL);
        }
    }
}

const fn sums(half: usize, panel: usize) -> usize {
    assert!(half < 2 && panel < 2);
    2 * half + panel
}

impl Drop for Tiles {
    fn drop(&mut self) {
        // SAFETY: the CPU wrote this configuration. If there was none it is all zero, which
        // releases the tiles.
        unsafe { on_tiles!("ldtilecfg [{}]", in(reg) &raw const self.found) };
    }
}

/// Runs `$body` for each tile of sums in the first `$halves`, with constants for its place.
macro_rules! each_tile {
    ($half:ident < $halves:expr, $panel:ident => $body:block) => {
        each_tile!(@ $half, $halves, $panel, $body, 0 0, 0 1, 1 0, 1 1)
    };
    (@ $half:ident, $halves:expr, $panel:ident, $body:block, $($row:literal $column:literal),*) => {
        $(if const { $row < $halves } {
            const $half: usize = $row;
            const $panel: usize = $column;
            $body
        })*
    };
}
pub(super) use each_tile;
