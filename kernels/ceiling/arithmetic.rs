//! One loop for each instruction that kernels multiply with.

use std::arch::asm;

use super::Peak;
use crate::kernels::Cpu;
use crate::types::{Backend, Features, KernelInfo, Precision};

impl Peak {
    /// With the instructions of `kernel`. `None` if it is scalar, or the CPU lacks them.
    pub(crate) fn of(cpu: Cpu, kernel: &KernelInfo) -> Option<Self> {
        let uses = |feature| kernel.needs.contains(feature);
        let (avx2, avx512, amx) =
            (Features::AVX2_BACKEND, Features::AVX512_BACKEND, Features::TILES_CHECKED);
        let precision =
            if kernel.precision.rounds_to_int8() { Precision::Int8 } else { kernel.precision };
        let (needs, spin, multiply_adds): (_, fn(usize), _) = match (kernel.backend, precision) {
            (Backend::Avx2, Precision::Int8) if uses(Features::AVX_VNNI) => {
                (avx2.with(Features::AVX_VNNI), spin_avx_vnni, 12 * 32)
            }
            (Backend::Avx2, Precision::Int8) => (avx2, spin_avx2, 12 * 32),
            (Backend::Avx2, Precision::F32) => (avx2, spin_avx2_f32, 12 * 8),
            (Backend::Avx512, Precision::Int8) if uses(Features::AVX512VNNI) => {
                (Features::AVX512_VNNI_SET, spin_avx512, 12 * 64)
            }
            (Backend::Avx512, Precision::Int8) => (avx512, spin_avx512_bw, 12 * 64),
            (Backend::Avx512, Precision::F32) => (avx512, spin_avx512_f32, 12 * 16),
            (Backend::Avx512, Precision::Bf16) => {
                (avx512.with(Features::AVX512BF16), spin_avx512_bf16, 20 * 32)
            }
            (Backend::Amx, Precision::Int8) => (amx, spin_amx, 4 * 16 * 16 * 64),
            (Backend::Amx, Precision::Bf16) => {
                (amx.with(Features::AMX_BF16), spin_amx_bf16, 4 * 16 * 16 * 32)
            }
            _ => return None,
        };
        let peak = Self { spin, operations_per_iteration: 2 * multiply_adds };
        cpu.features().contains(needs).then_some(peak)
    }
}

/// Defines a function that repeats these lines of assembly, on registers that start as zero.
macro_rules! spin {
    ($name:ident: $($line:literal),*) => {
        fn $name(iterations: usize) {
            // SAFETY: `Peak::of` hands this out only where the CPU has its instructions. The
            // loop touches no memory, and every register that it writes is declared.
            unsafe {
                asm!(
                    "vzeroall", "2:", $($line,)* "dec rax", "jnz 2b", "vzeroupper",
                    inout("rax") iterations => _,
                    clobber_abi("sysv64"),
                    options(nomem, nostack),
                );
            }
        }
    };
}

// Products first, then sums: some CPUs run this 6% faster than pair by pair.
spin!(spin_avx2:
    ".rept 2",
    ".irp i, 0,1,2,3,4,5", "vpmaddubsw ymm1\\i, ymm8, ymm9", ".endr",
    ".irp i, 0,1,2,3,4,5", "vpaddw ymm\\i, ymm\\i, ymm1\\i", ".endr",
    ".endr"
);
spin!(spin_avx_vnni:
    ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", "{{vex}} vpdpbusd ymm\\sum, ymm14, ymm15", ".endr"
);
spin!(spin_avx512_bw:
    ".rept 2",
    ".irp i, 0,1,2,3,4,5", "vpmaddubsw zmm1\\i, zmm8, zmm9", ".endr",
    ".irp i, 0,1,2,3,4,5", "vpaddw zmm\\i, zmm\\i, zmm1\\i", ".endr",
    ".endr"
);
spin!(spin_avx512:
    ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", "vpdpbusd zmm\\sum, zmm14, zmm15", ".endr"
);
spin!(spin_avx2_f32:
    ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", "vfmadd231ps ymm\\sum, ymm14, ymm15", ".endr"
);
spin!(spin_avx512_f32:
    ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", "vfmadd231ps zmm\\sum, zmm14, zmm15", ".endr"
);
// Twelve sums do not quite hide its latency everywhere. Its speed depends on no value.
spin!(spin_avx512_bf16:
    ".irp sum, 0,1,2,3,4,5,6,7,8,9,20,21,22,23,24,25,26,27,28,29",
    "vdpbf16ps zmm\\sum, zmm14, zmm15", ".endr"
);

/// Defines a function that repeats a product on four tiles of sums. Real data slows the clock
/// more than this loop does, so shares of it are on the low side.
macro_rules! spin_tiles {
    ($name:ident: $product:literal) => {
        fn $name(iterations: usize) {
            // Palette 1, with eight whole tiles. Then room for the thread's own configuration.
            let mut configs = [[0_u8; 64]; 2];
            configs[0][0] = 1;
            configs[0][16..32].copy_from_slice([[64, 0]; 8].as_flattened());
            configs[0][48..56].fill(16);
            // SAFETY: `Peak::of` hands this out only where AMX has been started. It
            // touches only `configs`, and every register that it writes is declared.
            unsafe {
                asm!(
                    "sttilecfg [rsi + 64]", "ldtilecfg [rsi]",
                    "2:", ".irp sum, 0,1,2,3", concat!($product, " tmm\\sum, tmm4, tmm5"), ".endr",
                    "dec rax", "jnz 2b", "ldtilecfg [rsi + 64]",
                    in("rsi") &raw mut configs,
                    inout("rax") iterations => _,
                    clobber_abi("sysv64"),
                    options(nostack),
                );
            }
        }
    };
}

spin_tiles!(spin_amx: "tdpbssd");
spin_tiles!(spin_amx_bf16: "tdpbf16ps");
