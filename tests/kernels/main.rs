//! Every check, on every kernel of the table and every kind of weights that it takes.
//!
//! A kernel that this CPU lacks is reported as ignored, and its body runs on the lane model.

mod calibrated;
#[path = "../common/mod.rs"]
mod common;
mod equivalence;
#[cfg(unix)]
mod guard;
mod values;

use libtest_mimic::{Arguments, Trial};
use qgemm::unstable::{self, Kernel};
use qgemm::{Backend, Gemm, Precision, SerialExecutor};

use common::{Case, Kind, assert_same_bits, reference};

/// One kernel and one kind of weights under test.
#[derive(Clone, Copy)]
struct Subject {
    kernel: &'static Kernel,
    kind: Kind,
}

impl Subject {
    fn gemm(self) -> Gemm {
        self.kernel.force(SerialExecutor).expect("this CPU lacks the kernel")
    }

    fn precision(self) -> Precision {
        self.kernel.precision()
    }

    /// Runs `case`, and checks that it gave the reference's bits.
    ///
    /// Packing picks the narrowest layout, so a few small or plain group-wise cases belong to another kernel.
    #[track_caller]
    fn run(self, case: &Case) -> Vec<f32> {
        let mut y = vec![f32::NAN; case.m * case.weights.n()];
        let ran = case.run_into(&self.gemm(), &mut y).unwrap().kernel();
        let is_ours = matches!(self.kind, Kind::Blocks(_)) || self.kernel.takes(&case.weights);
        assert_eq!(ran == self.kernel.name(), is_ours);
        self.assert_same(&y, &case.run(&reference(self.precision())), case);
        y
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
    let checks = [equivalence::CHECKS, values::CHECKS, calibrated::CHECKS];
    let slow = [
        equivalence::SLOW_CHECKS,
        #[cfg(unix)]
        guard::SLOW_CHECKS,
    ];
    let mut trials = vec![Trial::test("no_back_end_goes_untested", || {
        no_back_end_goes_untested();
        Ok(())
    })];
    for kernel in unstable::kernels() {
        let kinds = kinds_of(kernel);
        assert!(!kinds.is_empty(), "no kind of weights tests {}", kernel.name());
        for (index, &kind) in kinds.iter().enumerate() {
            // The slow checks are about shapes, which all kinds share.
            let is_typical = index == 0 || index + 1 == kinds.len();
            for (name, check) in
                checks.concat().into_iter().chain(slow.concat().into_iter().filter(|_| is_typical))
            {
                let trial = Trial::test(format!("{}::{kind}::{name}", kernel.name()), move || {
                    check(Subject { kernel, kind });
                    Ok(())
                });
                trials.push(trial.with_ignored_flag(!kernel.runs_here()));
            }
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn kinds_of(kernel: &Kernel) -> Vec<Kind> {
    let takes = |&kind: &Kind| kernel.takes(&Case::random(kind, [0, 16, 256], 0).weights);
    Kind::all().into_iter().filter(takes).collect()
}

/// The standard library's detection is the witness, so a fault in ours cannot hide a back end.
fn no_back_end_goes_untested() {
    let mut expected = vec![(Backend::Scalar, false), (Backend::Avx512, true)];
    expected.extend(common::native_backends().into_iter().map(|backend| (backend, false)));
    for (backend, modelled) in expected {
        for kind in Kind::all() {
            let weights = Case::random(kind, [0, 16, 256], 0).weights;
            let integer = kind.is_integer().then_some(Precision::Int8);
            for precision in integer.into_iter().chain([Precision::F32]) {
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
