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

use crate::kernels::Cpu;
use crate::quant::{LINE_BYTES, Line};
use crate::types::Features;

/// The rows of a tile. It is a panel wide.
pub(super) const TILE_M: usize = 16;

/// The rows and the panels of 2 × 2 tiles.
pub(super) const MR: usize = 2 * TILE_M;
pub(super) const NR: usize = 2;

/// The most bytes along K that one product takes.
pub(super) const MAX_DEPTH: usize = 64;

/// A tile of i32 or f32 sums, in memory.
pub(super) type TileSums = [Line; TILE_M];

/// What a kernel's products take.
pub(super) trait Shape {
    /// Bytes along K.
    const DEPTH: usize;
    /// Otherwise they are of signed bytes, with i32 sums.
    const IS_BF16: bool = false;
    /// Whether the two tiles of weights are the low and the high bytes of one panel. The low ones
    /// are unsigned.
    const IS_SPLIT: bool = false;
}

/// Tiles of 16 × 16 × 32 bytes.
pub(super) struct HalfInt8;
pub(super) struct FullInt8;
pub(super) struct SplitInt16;
/// Tiles of 16 × 16 × 32 values.
pub(super) struct FullBf16;

impl Shape for HalfInt8 {
    const DEPTH: usize = MAX_DEPTH / 2;
}

impl Shape for FullInt8 {
    const DEPTH: usize = MAX_DEPTH;
}

impl Shape for SplitInt16 {
    const DEPTH: usize = MAX_DEPTH;
    const IS_SPLIT: bool = true;
}

impl Shape for FullBf16 {
    const DEPTH: usize = MAX_DEPTH;
    const IS_BF16: bool = true;
}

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
pub(super) struct Tiles<S> {
    found: Config,
    /// The pointer keeps it on its thread.
    shape: PhantomData<*const S>,
}

impl<S: Shape> Tiles<S> {
    /// Panics if `cpu` may not take these products, which selection rules out.
    ///
    /// # Safety
    ///
    /// While it lives, nothing else may configure this thread's tiles, another `Tiles` included.
    pub unsafe fn new(cpu: Cpu) -> Self {
        const { assert!(matches!(S::DEPTH, 4..=MAX_DEPTH) && S::DEPTH.is_multiple_of(4)) };
        assert!(cpu.features().contains(Features::TILES_GRANTED));
        assert!(!S::IS_BF16 || cpu.features().contains(Features::AMX_BF16));
        let mut config = Config { palette: 1, ..Zeroable::zeroed() };
        config.row_bytes[..8].fill(LINE_BYTES as u16);
        config.row_bytes[X..WEIGHTS].fill(S::DEPTH as u16);
        config.rows[..WEIGHTS].fill(TILE_M as u8);
        config.rows[WEIGHTS..8].fill((S::DEPTH / 4) as u8);
        let mut found = Config::zeroed();
        // SAFETY: `cpu` proves that there is palette 1, which allows these shapes. Each operand
        // has 64 bytes.
        unsafe {
            asm!("sttilecfg [{}]", in(reg) &raw mut found, options(nostack, preserves_flags));
            on_tiles!("ldtilecfg [{}]", in(reg) &raw const config);
        }
        Self { found, shape: PhantomData }
    }

    /// Loads sixteen rows of X that follow each other, for the top or the bottom `HALF`. A hint leaves
    /// L1 to the weights, unless the other panel will soon want the same rows.
    #[inline(always)]
    pub fn load_x<const HALF: usize>(&self, words: &[u32]) {
        const { assert!(HALF < 2) };
        assert!(size_of_val(words) >= TILE_M * S::DEPTH);
        // SAFETY: the tile has sixteen rows of `DEPTH` bytes, which are all in `words`.
        unsafe {
            if !S::IS_SPLIT {
                on_tiles!("tileloaddt1 tmm{}, [{} + {}]", const X + HALF, in(reg) words.as_ptr(), in(reg) S::DEPTH);
            } else {
                on_tiles!("tileloadd tmm{}, [{} + {}]", const X + HALF, in(reg) words.as_ptr(), in(reg) S::DEPTH);
            }
        }
    }

    #[inline(always)]
    pub fn load_weights<const PANEL: usize>(&self, lines: &[Line]) {
        const { assert!(PANEL < 2) };
        assert!(lines.len() >= S::DEPTH / 4);
        // SAFETY: the tile has `DEPTH / 4` rows of a line, which are all in `lines`.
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

    /// Adds a product to a tile of sums. In bf16 it takes subnormals for zero, and gives none.
    #[inline(always)]
    pub fn multiply<const HALF: usize, const PANEL: usize>(&self) {
        // SAFETY: `new` has checked for the instruction. The tiles differ, and their shapes fit.
        unsafe {
            if S::IS_BF16 {
                on_tiles!("tdpbf16ps tmm{}, tmm{}, tmm{}", const sums(HALF, PANEL), const X + HALF, const WEIGHTS + PANEL);
            } else if S::IS_SPLIT && PANEL == 0 {
                on_tiles!("tdpbsud tmm{}, tmm{}, tmm{}", const sums(HALF, PANEL), const X + HALF, const WEIGHTS + PANEL);
            } else {
                on_tiles!("tdpbssd tmm{}, tmm{}, tmm{}", const sums(HALF, PANEL), const X + HALF, const WEIGHTS + PANEL);
            }
        }
    }
}

const fn sums(half: usize, panel: usize) -> usize {
    assert!(half < 2 && panel < 2);
    2 * half + panel
}

impl<S> Drop for Tiles<S> {
    fn drop(&mut self) {
        // SAFETY: the CPU wrote this configuration. If there was none it is all zero, which
        // releases the tiles.
        unsafe { on_tiles!("ldtilecfg [{}]", in(reg) &raw const self.found) };
    }
}

/// Runs `$body` for each tile of sums, with constants for its place.
macro_rules! each_tile {
    ($half:ident, $panel:ident => $body:block) => {
        each_tile!(@ $half, $panel, $body, 0 0, 0 1, 1 0, 1 1)
    };
    (@ $half:ident, $panel:ident, $body:block, $($row:literal $column:literal),*) => {
        $({
            const $half: usize = $row;
            const $panel: usize = $column;
            $body
        })*
    };
}
pub(super) use each_tile;
