//! Every check, on every kernel of the table and every kind of weights that it takes.
//!
//! A kernel that this CPU lacks is reported as ignored. Its body runs on the lane model, and AMX
//! and AVX-VNNI kernels run whole on the emulator. With `--ignored`, so do the AVX-512 ones.

#[cfg(unix)]
mod borrowed;
mod calibrated;
#[path = "../common/mod.rs"]
mod common;
mod equivalence;
#[cfg(unix)]
mod guard;
mod outliers;
mod shared;
mod values;

use libtest_mimic::{Arguments, Trial};
use qgemm::unstable::{self, Kernel};
use qgemm::{Backend, Format, Gemm, PackedWeights, Precision, Report, SerialExecutor};

use common::{Case, Kind, assert_same_bits};

/// One kernel and one kind of weights under test.
#[derive(Clone, Copy)]
struct Subject {
    kernel: &'static Kernel,
    kind: Kind,
    is_emulated: bool,
}

impl Subject {
    fn gemm(self) -> Gemm {
        self.kernel.force(SerialExecutor).expect("this CPU lacks the kernel")
    }

    fn precision(self) -> Precision {
        self.kernel.precision()
    }

    /// Whether it is an allowance, which may round the weights too.
    fn is_coarse(self) -> bool {
        matches!(self.precision(), Precision::Bf16 | Precision::Int8Fast)
    }

    /// Packing picks the narrowest layout, so a few small or plain group-wise cases belong to another kernel.
    #[track_caller]
    fn assert_ran(self, report: Report, weights: &PackedWeights) {
        let is_ours = matches!(self.kind, Kind::Blocks(_)) || self.kernel.takes(weights);
        assert_eq!(report.kernel() == self.kernel.name(), is_ours, "{report:?} on {weights:?}");
    }

    /// Runs `case` on `gemm`, and checks only that this kernel did.
    #[track_caller]
    fn run_on(self, gemm: &Gemm, case: &Case) -> Vec<f32> {
        let mut y = vec![f32::NAN; case.m * case.weights.n()];
        self.assert_ran(case.run_into(gemm, &mut y).unwrap(), &case.weights);
        y
    }

    /// Runs `case`, and checks that it gave the reference's bits. `Bf16` does not fix the order of
    /// its sums, so it is checked against f64.
    #[track_caller]
    fn run(self, case: &Case) -> Vec<f32> {
        let y = self.run_on(&self.gemm(), case);
        if self.precision() == Precision::Bf16 {
            shared::check_once("bf16", case, &y, || case.assert_is_bf16_product(&y));
        } else {
            self.assert_same(&y, &self.expected(case), case);
        }
        y
    }

    /// The bits that `case` must have, whatever its types and strides.
    fn expected(self, case: &Case) -> Vec<f32> {
        match self.precision() {
            Precision::Bf16 => self.run(case),
            precision => shared::reference_product(case, precision),
        }
    }

    /// Equal bits, except that float kernels may differ in a zero's sign or a non-finite's kind.
    #[track_caller]
    fn assert_same(self, actual: &[f32], expected: &[f32], context: impl std::fmt::Display) {
        let settle = |&value: &f32| match self.precision() {
            Precision::F32 if value.is_finite() => value + 0.0,
            Precision::F32 => f32::NAN,
            _ => value,
        };
        let [actual, expected] =
            [actual, expected].map(|y| y.iter().map(settle).collect::<Vec<_>>());
        assert_same_bits(&actual, &expected, context);
    }
}

type Check = (&'static str, fn(Subject));

macro_rules! checks {
    ($name:ident: $($check:ident),* $(,)?) => {
        pub const $name: &[crate::Check] = &[$((stringify!($check), $check)),*];
    };
}
use checks;

fn main() {
    let arguments = Arguments::from_args();
    // Once it has started, any product that a forced kernel declines may run on the emulator, which
    // a sanitizer does not survive.
    let wants_emulator = !arguments.skip.iter().any(|skipped| skipped == "-emulated");
    let (native, emulates) = (common::native_backends(), wants_emulator && emulate_missing_tiles());
    unstable::start_amx();
    let slow = [
        equivalence::SLOW_CHECKS,
        #[cfg(unix)]
        guard::SLOW_CHECKS,
    ];
    let mut trials = vec![Trial::test("no_back_end_goes_untested", move || {
        no_back_end_goes_untested(emulates);
        Ok(())
    })];
    for kernel in unstable::kernels() {
        let kinds = kinds_of(kernel);
        assert!(!kinds.is_empty(), "no kind of weights tests {}", kernel.name());
        let is_native = kernel.runs_here()
            && !kernel.needs().names().into_iter().any(common::lacks)
            && match (kernel.backend(), kernel.is_modelled()) {
                (Backend::Amx, _) => !emulates,
                (backend, is_modelled) => {
                    is_modelled || backend == Backend::Scalar || native.contains(&backend)
                }
            };
        // These have no kernels on the lane model.
        let has_only_emulator = matches!(kernel.backend(), Backend::Amx | Backend::Avx2);
        let is_emulated = has_only_emulator && !is_native && kernel.runs_here();
        let is_coarse = matches!(kernel.precision(), Precision::Bf16 | Precision::Int8Fast);
        let calibrated = if is_coarse { calibrated::COARSE_CHECKS } else { calibrated::CHECKS };
        for (index, &kind) in kinds.iter().enumerate() {
            let mut checks = vec![equivalence::CHECKS, values::CHECKS, calibrated];
            if matches!(kind, Kind::Groups(groups) if kind.is_integer() && !groups.has_fractions())
            {
                checks.push(values::WHOLE_ZERO_CHECKS);
            }
            if matches!(kernel.precision(), Precision::Int8 | Precision::Int8Fast) {
                checks.push(outliers::CHECKS);
            }
            if matches!(kind, Kind::Groups(groups) if groups.has_biases) {
                checks.push(values::BIAS_CHECKS);
            }
            #[cfg(unix)]
            if matches!(kind, Kind::Blocks(_)) {
                checks.push(borrowed::CHECKS);
            }
            if matches!(kind, Kind::Blocks(Format::Mxfp4)) {
                checks.push(values::POWER_CHECKS);
            }
            // The slow checks are about shapes, which all kinds share.
            let is_typical = index == 0 || index + 1 == kinds.len();
            for (name, check) in
                checks.concat().into_iter().chain(slow.concat().into_iter().filter(|_| is_typical))
            {
                let trial = |host: &str| {
                    Trial::test(format!("{}{host}::{kind}::{name}", kernel.name()), move || {
                        check(Subject { kernel, kind, is_emulated });
                        Ok(())
                    })
                };
                trials.push(trial("").with_ignored_flag(!is_native));
                // Emulated, each dot product takes a hundred times as long. The loops around it are
                // those of the other AVX2 kernels, which get every check.
                let is_brief = kernel.backend() == Backend::Avx2;
                let is_wanted = !is_brief
                    || name.starts_with("heights")
                    || name.starts_with("borrowed")
                    || name.starts_with("extreme_activation");
                trials.extend((is_emulated && is_wanted).then(|| trial("-emulated")));
            }
        }
    }
    libtest_mimic::run(&arguments, trials).exit();
}

/// Where there are no tiles, has the library find the emulator's. Returns whether it did.
fn emulate_missing_tiles() -> bool {
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    if !amx_emu::host_has_amx() {
        amx_emu::run(&mut amx_emu::Machine::default(), unstable::start_amx);
        return true;
    }
    false
}

fn kinds_of(kernel: &Kernel) -> Vec<Kind> {
    let takes = |&kind: &Kind| kernel.takes(&Case::random(kind, [0, 16, 256], 0).weights);
    Kind::all().into_iter().filter(takes).collect()
}

/// The standard library's detection is the witness, so a fault in ours cannot hide a back end.
fn no_back_end_goes_untested(emulates: bool) {
    let mut expected = vec![(Backend::Scalar, false), (Backend::Avx512, true)];
    expected.extend(common::native_backends().into_iter().map(|backend| (backend, false)));
    // The emulator adds to the state that the operating system saves for AVX.
    if emulates && expected.contains(&(Backend::Avx2, false)) {
        expected.extend([(Backend::Amx, true), (Backend::Amx, false)]);
    }
    for (backend, modelled) in expected {
        for kind in Kind::all() {
            let weights = Case::random(kind, [0, 16, 256], 0).weights;
            let integer = kind.is_integer().then_some(Precision::Int8);
            let float = if backend == Backend::Amx { Precision::Bf16 } else { Precision::F32 };
            for precision in integer.into_iter().chain([float]) {
                let tested = unstable::kernels().any(|kernel| {
                    (kernel.backend(), kernel.is_modelled()) == (backend, modelled)
                        && kernel.precision() == precision
                        && kernel.runs_here()
                        && kernel.takes(&weights)
                });
                assert!(tested, "nothing tests {kind} in {precision} on {backend} ({modelled})");
            }
        }
    }
    for kernel in unstable::kernels() {
        assert!(kernel.name().starts_with(&format!("{}-", kernel.backend())));
    }
}
