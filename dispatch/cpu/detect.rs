//! What this CPU has, and what the operating system lets programs use.

use std::sync::OnceLock;

use super::tuning::{Identity, look_up};
use super::tuning_row::Tuning;
use crate::kernels::Cpu;
use crate::types::Features;

/// This machine, detected once. AMX has yet to be started.
pub(super) fn cpu() -> Cpu {
    static CPU: OnceLock<Cpu> = OnceLock::new();
    // SAFETY: the features come from this machine's CPUID and XCR0.
    *CPU.get_or_init(|| unsafe { Cpu::detected(detect()) })
}

/// Its row of the tuning table.
pub(crate) fn tuning() -> &'static Tuning {
    static TUNING: OnceLock<Tuning> = OnceLock::new();
    TUNING.get_or_init(|| identify(|identity| look_up(identity, cpu().features())))
}

#[cfg(not(target_arch = "x86_64"))]
fn detect() -> Features {
    Features::NONE
}

#[cfg(not(target_arch = "x86_64"))]
fn identify<T>(then: impl FnOnce(Identity<'_>) -> T) -> T {
    then(Identity { vendor: "", family: 0, model: 0, l1: 0, l2: 0 })
}

#[cfg(target_arch = "x86_64")]
fn identify<T>(then: impl FnOnce(Identity<'_>) -> T) -> T {
    let cpuid = raw_cpuid::CpuId::new();
    let (vendor, leaf1) = (cpuid.get_vendor_info(), cpuid.get_feature_info());
    let (family, model) = leaf1.map_or((0, 0), |leaf1| (leaf1.family_id(), leaf1.model_id()));
    let size = |level: u8| {
        let mut caches = cpuid.get_cache_parameters().into_iter().flatten().take(8);
        let cache = caches.find(|cache| {
            cache.level() == level && cache.cache_type() != raw_cpuid::CacheType::Instruction
        });
        let factors = cache.map(|cache| {
            [
                cache.associativity(),
                cache.physical_line_partitions(),
                cache.coherency_line_size(),
                cache.sets(),
            ]
        });
        factors.map_or(0, |factors| factors.into_iter().fold(1, usize::saturating_mul))
    };
    let vendor = vendor.as_ref().map_or("", |vendor| vendor.as_str());
    then(Identity { vendor, family, model, l1: size(1), l2: size(2) })
}

#[cfg(target_arch = "x86_64")]
fn detect() -> Features {
    // SAFETY: `read` calls this only if OSXSAVE is set, which means that `xgetbv` is enabled.
    let xcr0 = || unsafe { std::arch::x86_64::_xgetbv(0) };
    x86::read(raw_cpuid::CpuIdReaderNative, xcr0, enables_avx512_on_demand())
}

#[cfg(all(target_arch = "x86_64", not(target_os = "macos")))]
fn enables_avx512_on_demand() -> bool {
    false
}

/// macOS shows AVX-512 in a thread's XCR0 only once the thread has used it.
#[cfg(all(target_arch = "x86_64", target_os = "macos"))]
fn enables_avx512_on_demand() -> bool {
    fn setting(name: &std::ffi::CStr) -> [u8; 32] {
        let (mut value, mut size) = ([0_u8; 32], 32);
        let (out, no_new_value) = (value.as_mut_ptr().cast(), std::ptr::null_mut());
        // SAFETY: the name is a C string, and `size` is that of `value`. A failure leaves zeros.
        unsafe { libc::sysctlbyname(name.as_ptr(), out, &mut size, no_new_value, 0) };
        value
    }
    setting(c"hw.optional.avx512f")[0] != 0 && x86::darwin_keeps_masks(&setting(c"kern.osrelease"))
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use raw_cpuid::{CpuId, CpuIdReader, ExtendedFeatures as Leaf7};

    use crate::types::Features;

    /// The SSE and AVX state components.
    const XCR0_YMM: u64 = 0b110;
    /// Those, the mask registers and both parts of the 512-bit state.
    const XCR0_ZMM: u64 = 0b1110_0110;
    /// The tile configuration and the tile data.
    const XCR0_TILES: u64 = 0b11 << 17;

    pub(super) fn read(
        reader: impl CpuIdReader,
        xcr0: impl FnOnce() -> u64,
        enables_avx512_on_demand: bool,
    ) -> Features {
        let cpuid = CpuId::with_cpuid_reader(reader.clone());
        let Some(leaf1) = cpuid.get_feature_info() else { return Features::NONE };
        let leaf7 = cpuid.get_extended_feature_info();
        let extended = |has: fn(&Leaf7) -> bool| leaf7.as_ref().is_some_and(has);
        let xcr0 = if leaf1.has_oxsave() { xcr0() } else { 0 };
        let zmm = if enables_avx512_on_demand { XCR0_YMM } else { XCR0_ZMM };
        [
            (Features::AVX2, leaf1.has_avx() && extended(Leaf7::has_avx2)),
            (Features::FMA, leaf1.has_fma()),
            (Features::F16C, leaf1.has_f16c()),
            (Features::AVX_VNNI, extended(Leaf7::has_avx_vnni)),
            (Features::AVX512F, extended(Leaf7::has_avx512f)),
            (Features::AVX512BW, extended(Leaf7::has_avx512bw)),
            (Features::AVX512VL, extended(Leaf7::has_avx512vl)),
            (Features::AVX512VNNI, extended(Leaf7::has_avx512vnni)),
            (Features::AVX512VBMI, extended(Leaf7::has_avx512vbmi)),
            (Features::AVX512BF16, extended(Leaf7::has_avx512_bf16)),
            (Features::AMX_TILE, extended(Leaf7::has_amx_tile)),
            (Features::AMX_INT8, extended(Leaf7::has_amx_int8)),
            (Features::AMX_BF16, extended(Leaf7::has_amx_bf16)),
            (Features::PALETTE, has_palette(&reader)),
            (Features::OS_YMM, xcr0 & XCR0_YMM == XCR0_YMM),
            (Features::OS_ZMM, xcr0 & zmm == zmm),
            (Features::OS_TILES, xcr0 & XCR0_TILES == XCR0_TILES),
        ]
        .into_iter()
        .filter(|(_, present)| *present)
        .fold(Features::NONE, |all, (feature, _)| all.with(feature))
    }

    /// Before Darwin 21.3, which is macOS 12.2, a signal could spoil the mask registers.
    #[cfg(any(test, target_os = "macos"))]
    pub(super) fn darwin_keeps_masks(release: &[u8]) -> bool {
        let number = |digits| str::from_utf8(digits).ok()?.parse::<u32>().ok();
        let mut numbers = release.split(|&byte| byte == b'.').map(number);
        [numbers.next().flatten(), numbers.next().flatten()] >= [Some(21), Some(3)]
    }

    /// Some virtual machines name AMX and then describe no tiles.
    fn has_palette(reader: &impl CpuIdReader) -> bool {
        const TILE_LEAF: u32 = 0x1d;
        if reader.cpuid1(0).eax < TILE_LEAF || reader.cpuid2(TILE_LEAF, 0).eax < 1 {
            return false;
        }
        let palette = reader.cpuid2(TILE_LEAF, 1);
        let (tiles, row_bytes, rows) = (palette.ebx >> 16, palette.ebx as u16, palette.ecx as u16);
        tiles >= 8 && row_bytes >= 64 && rows >= 16
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use raw_cpuid::CpuIdResult;

    use super::*;
    use crate::types::Backend;

    // Bit positions from Intel's Software Developer's Manual, volume 2, CPUID.
    const FMA: u32 = 1 << 12;
    const OSXSAVE: u32 = 1 << 27;
    const AVX: u32 = 1 << 28;
    const F16C: u32 = 1 << 29;
    const LEAF1: u32 = FMA | OSXSAVE | AVX | F16C;
    const AVX2: u32 = 1 << 5;
    const AVX512F: u32 = 1 << 16;
    const AVX512BW: u32 = 1 << 30;
    const AVX512VL: u32 = 1 << 31;
    const LEAF7: u32 = AVX2 | AVX512F | AVX512BW | AVX512VL;
    const VNNI: u32 = 1 << 11;

    /// In EAX of leaf 7, subleaf 1.
    const AVX_VNNI: u32 = 1 << 4;

    fn features(
        leaf1_ecx: u32,
        [leaf7_ebx, leaf7_ecx, leaf7_1_eax]: [u32; 3],
        xcr0: u64,
        on_demand: bool,
    ) -> Features {
        let cpuid = move |leaf, subleaf| {
            let (eax, ebx, ecx) = match (leaf, subleaf) {
                (0, _) => (7, 0, 0),
                (1, _) => (0, 0, leaf1_ecx),
                (7, 0) => (1, leaf7_ebx, leaf7_ecx),
                (7, 1) => (leaf7_1_eax, 0, 0),
                _ => (0, 0, 0),
            };
            CpuIdResult { eax, ebx, ecx, edx: 0 }
        };
        let xgetbv = || {
            assert!(leaf1_ecx & OSXSAVE != 0, "xgetbv faults without OSXSAVE");
            xcr0
        };
        x86::read(cpuid, xgetbv, on_demand)
    }

    fn chosen(leaf1_ecx: u32, leaf7_ebx: u32, leaf7_ecx: u32, xcr0: u64) -> Backend {
        let found = features(leaf1_ecx, [leaf7_ebx, leaf7_ecx, 0], xcr0, false);
        *Backend::ALL.iter().rfind(|backend| found.contains(backend.needs())).unwrap()
    }

    #[test]
    fn vnni_is_found_only_in_a_width_that_the_cpu_names() {
        for (leaf7, expected) in [
            ([LEAF7, VNNI, 0], [true, false]),
            ([LEAF7, 0, 0], [false, false]),
            ([AVX2, 0, AVX_VNNI], [false, true]),
            ([AVX2, VNNI, 0], [false, false]),
        ] {
            let found = features(LEAF1, leaf7, 0xe7, false);
            assert_eq!(
                [Features::AVX512_VNNI_SET, Features::AVX_VNNI].map(|set| found.contains(set)),
                expected
            );
        }
    }

    #[test]
    fn avx512_needs_three_extensions_and_its_registers_enabled() {
        assert_eq!(chosen(LEAF1, LEAF7, VNNI, 0xe7), Backend::Avx512);
        for missing in [AVX512F, AVX512BW, AVX512VL] {
            assert_eq!(chosen(LEAF1, LEAF7 & !missing, VNNI, 0xe7), Backend::Avx2);
        }
        for xcr0 in [0x07, 0x67, 0xa7, 0xc7] {
            assert_eq!(chosen(LEAF1, LEAF7, VNNI, xcr0), Backend::Avx2);
        }
    }

    #[test]
    fn avx512_that_is_enabled_on_demand_need_not_show_in_xcr0() {
        let has_avx512 = |leaf7, xcr0| {
            features(LEAF1, [leaf7, VNNI, 0], xcr0, true).contains(Features::AVX512_BACKEND)
        };
        assert!(has_avx512(LEAF7, 0x07) && !has_avx512(AVX2, 0x07) && !has_avx512(LEAF7, 0x03));
        let releases = ["20.6.0", "21.2.0", "21.3.0", "21.10.0", "24.0.0", ""];
        let are_safe = releases.map(|release| x86::darwin_keeps_masks(release.as_bytes()));
        assert_eq!(are_safe, [false, false, true, true, true, false]);
    }

    #[test]
    fn any_gap_in_the_avx2_set_leaves_only_scalar() {
        for missing in [FMA, F16C, AVX, OSXSAVE] {
            assert_eq!(chosen(LEAF1 & !missing, LEAF7, VNNI, 0xe7), Backend::Scalar);
        }
        assert_eq!(chosen(LEAF1, LEAF7 & !AVX2, VNNI, 0xe7), Backend::Scalar);
        assert_eq!(chosen(LEAF1, LEAF7, VNNI, 0x03), Backend::Scalar);
    }
}
