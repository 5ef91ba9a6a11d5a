//! What the real CPU has.

use std::arch::x86_64::{__cpuid, _xgetbv};

use iced_x86::{CpuidFeature, Instruction};

use crate::machine::XCR0_TILES;

/// Whether the real CPU executes tile instructions. They then do not trap, so only
/// [`run`](crate::run) emulates them.
pub fn host_has_amx() -> bool {
    xcr0() & XCR0_TILES == XCR0_TILES
}

/// Whether AVX-512 code runs here, natively or emulated.
pub fn runs_avx512() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
}

pub(crate) fn xcr0() -> u64 {
    const OSXSAVE: u32 = 1 << 27;
    // SAFETY: OSXSAVE means that `xgetbv` is enabled.
    if __cpuid(1).ecx & OSXSAVE == 0 { 0 } else { unsafe { _xgetbv(0) } }
}

/// The bytes in a real vector register.
pub(crate) fn vector_bytes() -> usize {
    if is_x86_feature_detected!("avx512bw") {
        64
    } else if is_x86_feature_detected!("avx") {
        32
    } else {
        16
    }
}

/// Whether the real CPU can execute an instruction of AVX-512.
pub(crate) fn has_avx512_for(instruction: &Instruction) -> bool {
    vector_bytes() == 64
        && instruction.cpuid_features().iter().all(|feature| match feature {
            CpuidFeature::AVX512_VNNI => is_x86_feature_detected!("avx512vnni"),
            CpuidFeature::AVX512_VBMI => is_x86_feature_detected!("avx512vbmi"),
            CpuidFeature::AVX512_BF16 => is_x86_feature_detected!("avx512bf16"),
            CpuidFeature::AVX512_FP16 => is_x86_feature_detected!("avx512fp16"),
            CpuidFeature::AVX_VNNI => is_x86_feature_detected!("avxvnni"),
            _ => true,
        })
}
