//! How a product is cut up depends on its kernel. So a test that has threads runs as each CPU would,
//! on the lane model and the emulator where this machine lacks the instructions.

use qgemm::{Backend, Executor, Gemm, GemmBuilder, RayonExecutor, SerialExecutor};

pub type Job<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Clone, Copy)]
pub enum Cpu {
    /// The scalar back end, which is all that other architectures have.
    Reference,
    #[cfg(target_arch = "x86_64")]
    Simulated(qgemm::unstable::SimulatedCpu),
}

impl Cpu {
    /// Those that this machine can simulate.
    pub fn all() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        {
            // Neither a sanitizer nor Valgrind survives the emulator.
            let can_emulate = cfg!(target_os = "linux")
                && !std::env::args().any(|argument| argument.ends_with("-emulated"));
            let all = qgemm::unstable::SimulatedCpu::ALL.into_iter().filter(|cpu| cpu.runs_here());
            all.map(Self::Simulated).filter(|cpu| can_emulate || !cpu.needs_emulator()).collect()
        }
        #[cfg(not(target_arch = "x86_64"))]
        vec![Self::Reference]
    }

    /// The same one on every machine with AVX2, for a test that is too long to repeat.
    pub fn fixed() -> Self {
        Self::all().into_iter().find(|cpu| cpu.name() == "Haswell").unwrap_or(Self::Reference)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Reference => "the reference",
            #[cfg(target_arch = "x86_64")]
            Self::Simulated(cpu) => cpu.name,
        }
    }

    /// Whether it has the feature that Linux calls this.
    pub fn has(self, feature: &str) -> bool {
        match self {
            Self::Reference => false,
            #[cfg(target_arch = "x86_64")]
            Self::Simulated(cpu) => cpu.features.names().contains(&feature),
        }
    }

    pub fn best_backend(self) -> Backend {
        let all =
            [("amx_tile", Backend::Amx), ("avx512f", Backend::Avx512), ("avx2", Backend::Avx2)];
        all.into_iter()
            .find(|(feature, _)| self.has(feature))
            .map_or(Backend::Scalar, |best| best.1)
    }

    fn needs_emulator(self) -> bool {
        self.has("amx_tile") || (self.has("avx_vnni") && !self.has("avx512f"))
    }

    pub fn build(self, builder: GemmBuilder) -> Gemm {
        match self {
            Self::Reference => builder.backend(Backend::Scalar).build().unwrap(),
            #[cfg(target_arch = "x86_64")]
            Self::Simulated(cpu) => {
                #[cfg(target_os = "linux")]
                if self.needs_emulator() {
                    start_emulator();
                }
                // SAFETY: `all` has only those that run here, and the emulator has started.
                unsafe { cpu.simulate(builder.build().unwrap()) }
            }
        }
    }

    pub fn on(self, executor: impl Executor + 'static) -> Gemm {
        self.build(Gemm::builder().executor(executor))
    }

    pub fn serial(self) -> Gemm {
        self.on(SerialExecutor)
    }

    pub fn on_threads(self, threads: usize) -> Gemm {
        self.on(RayonExecutor::with_threads(threads).unwrap())
    }

    /// With four workers, and an executor that runs their jobs however the test likes.
    pub fn custom(self, run: impl Fn(usize, Job<'_>) + Send + Sync + 'static) -> Gemm {
        self.custom_team(4, run)
    }

    pub fn custom_team(
        self,
        workers: usize,
        run: impl Fn(usize, Job<'_>) + Send + Sync + 'static,
    ) -> Gemm {
        self.on(Custom(workers, run))
    }
}

/// The emulator's tiles must be asked for, as Linux's are.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn start_emulator() {
    static START: std::sync::Once = std::sync::Once::new();
    START.call_once(|| _ = amx_emu::run(&mut amx_emu::Machine::default(), super::ask_for_tiles));
}

/// The output of a test that fails ends with the CPU that it failed on.
pub fn on_every_cpu(mut test: impl FnMut(Cpu)) {
    for cpu in Cpu::all() {
        eprintln!("On {}", cpu.name());
        test(cpu);
    }
}

struct Custom<F>(usize, F);

impl<F: Fn(usize, Job<'_>) + Send + Sync> Executor for Custom<F> {
    fn workers(&self) -> usize {
        self.0
    }

    fn run(&self, workers: usize, job: Job<'_>) {
        assert!((2..=self.0).contains(&workers));
        self.1(workers, job);
    }
}
