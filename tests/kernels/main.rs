//! Every check, on every kernel of the table and every format that it takes.
//!
//! A kernel that this CPU lacks is reported as ignored, and its body runs on the lane model.

#[path = "../common/mod.rs"]
mod common;
mod equivalence;
#[cfg(unix)]
mod guard;
mod values;

use libtest_mimic::{Arguments, Trial};
use qgemm::unstable::{self, Kernel};
use qgemm::{Backend, Format, Gemm, Precision, SerialExecutor};

use common::{Case, assert_same_bits, reference};

/// One kernel and one format under test.
#[derive(Clone, Copy)]
struct Subject {
    kernel: &'static Kernel,
    format: Format,
}

impl Subject {
    fn gemm(self) -> Gemm {
        self.kernel.force(SerialExecutor).expect("this CPU lacks the kernel")
    }

    fn precision(self) -> Precision {
        self.kernel.precision()
    }

    /// Runs `case`, and checks that this kernel ran and that it gave the reference's bits.
    #[track_caller]
    fn run(self, case: &Case) -> Vec<f32> {
        let mut y = vec![f32::NAN; case.m * case.weights.n()];
        assert_eq!(case.run_into(&self.gemm(), &mut y).unwrap().kernel(), self.kernel.name());
        assert_same_bits(&y, &case.run(&reference(self.precision())), case);
        y
    }
}

type Check = (&'static str, fn(Subject));

macro_rules! checks {
    ($($check:ident),* $(,)?) => {
        pub const CHECKS: &[crate::Check] = &[$((stringify!($check), $check)),*];
    };
}
use checks;

fn main() {
    let checks = [
        equivalence::CHECKS,
        values::CHECKS,
        #[cfg(unix)]
        guard::CHECKS,
    ];
    let mut trials = vec![Trial::test("no_back_end_goes_untested", || {
        no_back_end_goes_untested();
        Ok(())
    })];
    for kernel in unstable::kernels() {
        for format in kernel.formats() {
            for (name, check) in checks.concat() {
                let trial =
                    Trial::test(format!("{}::{format}::{name}", kernel.name()), move || {
                        check(Subject { kernel, format });
                        Ok(())
                    });
                trials.push(trial.with_ignored_flag(!kernel.runs_here()));
            }
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// The standard library's detection is the witness, so a fault in ours cannot hide a back end.
fn no_back_end_goes_untested() {
    let mut expected = vec![(Backend::Scalar, false), (Backend::Avx512, true)];
    expected.extend(common::native_backends().into_iter().map(|backend| (backend, false)));
    for (backend, modelled) in expected {
        for &format in Format::ALL {
            let tested = unstable::kernels().any(|kernel| {
                (kernel.backend(), kernel.is_modelled()) == (backend, modelled)
                    && kernel.runs_here()
                    && kernel.formats().any(|taken| taken == format)
            });
            assert!(tested, "nothing tests {format} on {backend} (modelled: {modelled})");
        }
    }
    for kernel in unstable::kernels() {
        assert!(kernel.name().starts_with(&format!("{}-", kernel.backend())));
    }
}
