//! What a program is told when it asks about its CPU.

use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::host;

pub(crate) const XCR0_TILES: u64 = 0b11 << 17;
const XCR0_ZMM: u64 = 0b111 << 5;

static IS_GRANTED: AtomicBool = AtomicBool::new(false);

/// Whether any machine has granted AMX. As in Linux, that holds for the whole process.
pub(crate) fn is_granted_to_process() -> bool {
    IS_GRANTED.load(Ordering::Relaxed)
}

/// The real machine with AMX added, or with one of the ways in which AMX can be half there.
#[derive(Clone, Debug)]
pub struct Machine {
    /// CPUID names AVX-512 with VNNI and BF16.
    pub has_avx512: bool,
    /// CPUID names AMX-TILE and AMX-INT8, and the rest of what came with them: AVX-VNNI and
    /// AVX512-FP16.
    pub has_amx: bool,
    /// CPUID names AMX-BF16 too.
    pub has_amx_bf16: bool,
    /// The rows of a tile in palette 1, or `None` for no palette.
    pub tile_rows: Option<u32>,
    /// XCR0 has the two tile bits.
    pub enables_tiles: bool,
    /// The error number with which the request for AMX fails.
    pub refusal: Option<i32>,
    /// Tile products are off by one bit.
    pub miscalculates: bool,
    /// How often AMX has been asked for.
    pub requests: usize,
}

impl Default for Machine {
    /// AMX works, and so does AVX-512 if it [can run here](crate::runs_avx512).
    fn default() -> Self {
        Self {
            has_avx512: host::runs_avx512(),
            has_amx: true,
            has_amx_bf16: true,
            tile_rows: Some(16),
            enables_tiles: true,
            refusal: None,
            miscalculates: false,
            requests: 0,
        }
    }
}

// Leaves and bits are from Intel's Software Developer's Manual, volume 2, CPUID.
const TILE_LEAF: u32 = 0x1d;
const TMUL_LEAF: u32 = 0x1e;
const AVX512_F_DQ_CD_BW_VL: u32 = 1 << 16 | 1 << 17 | 1 << 28 | 1 << 30 | 1 << 31;
const AVX512_VNNI: u32 = 1 << 11;
const AVX512_BF16: u32 = 1 << 5;
const AVX512_FP16: u32 = 1 << 23;
const AVX_VNNI: u32 = 1 << 4;
const AMX_BF16: u32 = 1 << 22;
const AMX_TILE_INT8: u32 = 0b11 << 24;

fn set(word: &mut u32, bits: u32, is_set: bool) {
    *word = if is_set { *word | bits } else { *word & !bits };
}

impl Machine {
    pub(crate) fn cpuid(&self, leaf: u32, subleaf: u32) -> CpuidResult {
        let mut answer = CpuidResult { eax: 0, ebx: 0, ecx: 0, edx: 0 };
        let is_real = leaf >= 1 << 30 || leaf <= __cpuid_count(0, 0).eax;
        if is_real && !matches!(leaf, TILE_LEAF | TMUL_LEAF) {
            answer = __cpuid_count(leaf, subleaf);
        }
        match (leaf, subleaf, self.tile_rows) {
            (0, ..) => answer.eax = answer.eax.max(TMUL_LEAF),
            (7, 0, _) => {
                answer.eax = answer.eax.max(1);
                set(&mut answer.ebx, AVX512_F_DQ_CD_BW_VL, self.has_avx512);
                set(&mut answer.ecx, AVX512_VNNI, self.has_avx512);
                set(&mut answer.edx, AVX512_FP16, self.has_avx512 && self.has_amx);
                set(&mut answer.edx, AMX_TILE_INT8, self.has_amx);
                set(&mut answer.edx, AMX_BF16, self.has_amx && self.has_amx_bf16);
            }
            (7, 1, _) => {
                set(&mut answer.eax, AVX512_BF16, self.has_avx512);
                set(&mut answer.eax, AVX_VNNI, self.has_avx512 && self.has_amx);
            }
            (TILE_LEAF, 0, Some(_)) => answer.eax = 1,
            (TILE_LEAF, 1, Some(rows)) => {
                answer.eax = (rows * 64) << 16 | (8 * rows * 64);
                answer.ebx = 8 << 16 | 64;
                answer.ecx = rows;
            }
            (TMUL_LEAF, 0, Some(rows)) => answer.ebx = 64 << 8 | rows,
            _ => {}
        }
        answer
    }

    pub(crate) fn xcr0(&self) -> u64 {
        let zmm = if self.has_avx512 { XCR0_ZMM } else { 0 };
        host::xcr0() & !XCR0_TILES | zmm | if self.enables_tiles { XCR0_TILES } else { 0 }
    }

    /// Answers Linux's `arch_prctl`, if the call is about AMX.
    ///
    /// # Safety
    ///
    /// The arguments must be valid for the real call.
    pub(crate) unsafe fn arch_prctl(&mut self, option: u64, argument: u64) -> Option<i64> {
        const GET_SUPPORTED: u64 = 0x1021;
        const GET_PERMITTED: u64 = 0x1022;
        const REQUEST: u64 = 0x1023;
        const TILE_DATA: u64 = 18;
        match option {
            GET_SUPPORTED | GET_PERMITTED => {
                let is_withheld = option == GET_PERMITTED && !self.has_granted();
                let state = self.xcr0() & !(u64::from(is_withheld) << TILE_DATA);
                // SAFETY: for these options the argument points to a word.
                unsafe { (argument as *mut u64).write_unaligned(state) };
                Some(0)
            }
            REQUEST if argument == TILE_DATA => {
                self.requests += 1;
                IS_GRANTED.fetch_or(self.has_granted(), Ordering::Relaxed);
                Some(-i64::from(self.refusal.unwrap_or(0)))
            }
            _ => None,
        }
    }

    pub(crate) fn has_granted(&self) -> bool {
        self.requests > 0 && self.refusal.is_none()
    }

    /// Whether tile instructions exist at all.
    pub(crate) fn has_tiles(&self) -> bool {
        self.has_amx && self.enables_tiles && self.tile_rows == Some(16)
    }
}
