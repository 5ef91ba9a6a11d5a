//! Other CPUs, for tests: how a product is cut up depends on its kernel, and so on the CPU.

use std::sync::LazyLock;

use super::tuning::{Identity, look_up};
use super::{Tuning, cpu, start_amx};
use crate::kernels::Cpu;
use crate::types::Features;

/// A CPU whose choice of kernels, and so whose plans, any machine with AVX2 can follow.
#[derive(Clone, Copy, Debug)]
pub struct SimulatedCpu {
    /// That of its microarchitecture.
    pub name: &'static str,
    /// What it has.
    pub features: Features,
    /// Its vendor, family and model.
    number: (&'static str, u8, u8),
}

const AVX2: Features = Features::AVX2_BACKEND;
const AVX512_BF16: Features = Features::AVX512_VNNI_SET.with(Features::AVX512BF16);
const AMX: Features = AVX512_BF16.with(Features::AMX_BACKEND).with(Features::AMX_BF16);

/// What has no kernels on the lane model, or keeps its own instructions there.
const EMULATED: Features =
    Features::AVX_VNNI.with(Features::TILES_CHECKED).with(Features::AMX_BF16);

const fn intel(name: &'static str, model: u8, features: Features) -> SimulatedCpu {
    SimulatedCpu { name, features, number: ("GenuineIntel", 6, model) }
}

const fn amd(name: &'static str, family: u8, model: u8, features: Features) -> SimulatedCpu {
    SimulatedCpu { name, features, number: ("AuthenticAMD", family, model) }
}

impl SimulatedCpu {
    /// Between them they use every set of kernels.
    pub const ALL: [Self; 10] = [
        intel("Nehalem", 26, Features::NONE),
        intel("Haswell", 60, AVX2),
        amd("Zen 2", 23, 49, AVX2),
        amd("Zen 3", 25, 1, AVX2),
        intel("Alder Lake", 151, AVX2.with(Features::AVX_VNNI)),
        intel("Skylake", 85, Features::AVX512_BACKEND),
        intel("Ice Lake", 106, Features::AVX512_VNNI_SET),
        amd("Zen 4", 25, 17, AVX512_BF16),
        amd("Zen 5", 26, 2, AVX512_BF16.with(Features::AVX_VNNI)),
        intel("Sapphire Rapids", 143, AMX.with(Features::AVX_VNNI)),
    ];

    /// Whether this machine can follow it, with the emulator's help.
    pub fn runs_here(self) -> bool {
        self.features == Features::NONE || cpu().features().contains(AVX2)
    }

    /// Those that have no row get one for small caches.
    pub fn tuning(self) -> &'static Tuning {
        static ALL: LazyLock<[Tuning; SimulatedCpu::ALL.len()]> = LazyLock::new(|| {
            SimulatedCpu::ALL.map(
                |SimulatedCpu { features, number: (vendor, family, model), .. }| {
                    look_up(
                        Identity { vendor, family, model, l1: 32 << 10, l2: 256 << 10 },
                        features,
                    )
                },
            )
        });
        &ALL[Self::ALL
            .iter()
            .position(|cpu| cpu.number == self.number)
            .expect("there are no others")]
    }

    /// This machine, with what the emulator lends it.
    ///
    /// # Safety
    ///
    /// As for [`simulate`](Self::simulate).
    pub(crate) unsafe fn host(self) -> Cpu {
        // Real tiles do not trap into the emulator, and must be asked for.
        let real = start_amx(Features::NONE).features();
        let borrowed = self.features.without(self.features.without(EMULATED));
        // SAFETY: by the caller's promise, the emulator executes what this machine lacks.
        unsafe { Cpu::detected(real.with(borrowed)) }
    }
}
