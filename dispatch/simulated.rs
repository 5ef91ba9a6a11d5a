//! Other CPUs, for tests: how a product is cut up depends on its kernel, and so on the CPU.

use super::start_amx;
use crate::Gemm;
use crate::kernels::{Cpu, Features};

/// A CPU whose choice of kernels, and so whose plans, any machine with AVX2 can follow.
#[derive(Clone, Copy, Debug)]
pub struct SimulatedCpu {
    /// That of its microarchitecture.
    pub name: &'static str,
    /// What it has.
    pub features: Features,
}

const ZEN3: Features = Features::AVX2_BACKEND.with(Features::AMD);
const ZEN4: Features = ZEN3.with(Features::AVX512_VNNI_SET).with(Features::AVX512BF16);
const SAPPHIRE_RAPIDS: Features = (Features::AMX_BACKEND.with(Features::AMX_BF16))
    .with(Features::AVX512BF16)
    .with(Features::AVX_VNNI);

/// What has no kernels on the lane model, or keeps its own instructions there.
const EMULATED: Features =
    Features::AVX_VNNI.with(Features::TILES_CHECKED).with(Features::AMX_BF16);

/// What only tuning depends on.
const MAKES: Features = Features::AMD.with(Features::EARLY_ZEN).with(Features::ZEN5);

impl SimulatedCpu {
    /// One for each set of kernels and thresholds.
    pub const ALL: [Self; 10] = [
        Self { name: "Nehalem", features: Features::NONE },
        Self { name: "Haswell", features: Features::AVX2_BACKEND },
        Self { name: "Zen 2", features: ZEN3.with(Features::EARLY_ZEN) },
        Self { name: "Zen 3", features: ZEN3 },
        Self { name: "Alder Lake", features: Features::AVX2_BACKEND.with(Features::AVX_VNNI) },
        Self { name: "Skylake", features: Features::AVX512_BACKEND },
        Self { name: "Ice Lake", features: Features::AVX512_VNNI_SET },
        Self { name: "Zen 4", features: ZEN4 },
        Self { name: "Zen 5", features: ZEN4.with(Features::ZEN5).with(Features::AVX_VNNI) },
        Self { name: "Sapphire Rapids", features: SAPPHIRE_RAPIDS },
    ];

    /// Whether this machine can follow it, with the emulator's help.
    pub fn runs_here(self) -> bool {
        self.features == Features::NONE || super::cpu().features().contains(Features::AVX2_BACKEND)
    }

    /// Has `gemm` choose its kernels as this CPU would.
    ///
    /// # Safety
    ///
    /// It must run here, and `amx-emu` must be installed and have granted its tiles, if it has AMX
    /// or has AVX-VNNI without AVX-512.
    pub unsafe fn simulate(self, gemm: Gemm) -> Gemm {
        // Real tiles do not trap into the emulator, and must be asked for.
        let real = start_amx(Features::NONE).features().without(MAKES);
        let borrowed = self.features.without(self.features.without(EMULATED.with(MAKES)));
        // SAFETY: by the caller's promise, the emulator executes what this machine lacks.
        let host = unsafe { Cpu::detected(real.with(borrowed)) };
        gemm.map_selector(|selector| selector.simulating(self.features, host))
    }
}
