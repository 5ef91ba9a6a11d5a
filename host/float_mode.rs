//! Each thread's floating-point mode: how it rounds, whether it flushes subnormals, and what traps.
//!
//! The kernels round to int8 by adding a constant, so another mode gives garbage, not a last bit.

use std::cell::Cell;
use std::hint::black_box;

use register::Mode;

thread_local! {
    /// The host's mode, while this thread is in ours.
    static HOST: Cell<Option<Mode>> = const { Cell::new(None) };
}

/// Runs `work` rounding to nearest, with subnormals and without traps, and then gives this thread
/// its own floating-point mode back.
///
/// Rust requires that mode, so a Rust program has no need of this. It is for a library that C or
/// Python calls: wrap the body of each entry point in it. Products use it themselves, on every
/// thread that works on them, and call an [`Executor`](crate::Executor) in the caller's own mode.
#[inline]
pub fn in_default_float_mode<T>(work: impl FnOnce() -> T) -> T {
    // Even inside another call, the host may have been called back and have changed the mode.
    let outer = HOST.get();
    let _leave = (outer.is_none() || !Mode::current().is_default()).then(|| {
        enter();
        OnDrop(move || {
            leave();
            HOST.set(outer);
        })
    });
    fenced(work)
}

/// Runs the host's code in the host's mode. Threads that it starts inherit the mode, and it may
/// change the mode for good.
#[inline]
pub(crate) fn in_host_float_mode(work: impl FnOnce()) {
    let _enter = HOST.get().map(|_| {
        leave();
        OnDrop(enter)
    });
    fenced(work);
}

/// The compiler takes arithmetic to be independent of the mode, and could move it over a change.
#[inline(always)]
fn fenced<T>(work: impl FnOnce() -> T) -> T {
    black_box(black_box(work)())
}

#[inline]
fn enter() {
    let mode = Mode::current();
    HOST.set(Some(mode));
    if !mode.is_default() {
        Mode::DEFAULT.set();
    }
}

#[inline]
fn leave() {
    if let Some(mode) = HOST.take().filter(|mode| !mode.is_default()) {
        mode.set();
    }
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    /// MXCSR.
    #[derive(Clone, Copy)]
    pub struct Mode(u32);

    impl Mode {
        pub const DEFAULT: Self = Self(0x1f80);

        /// The exceptions that have happened, which change no result.
        const FLAGS: u32 = 0x3f;

        #[inline]
        pub fn current() -> Self {
            let mut bits = 0;
            // SAFETY: it writes the four bytes of `bits`.
            unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack)) };
            Self(bits)
        }

        #[inline]
        pub fn is_default(self) -> bool {
            self.0 & !Self::FLAGS == Self::DEFAULT.0
        }

        #[inline]
        pub fn set(self) {
            // SAFETY: it is the mode that Rust requires, or the one that this thread came with.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &self.0, options(nostack)) };
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    /// FPCR.
    #[derive(Clone, Copy)]
    pub struct Mode(u64);

    impl Mode {
        pub const DEFAULT: Self = Self(0);

        pub fn current() -> Self {
            let bits;
            // SAFETY: it only reads a register.
            unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack)) };
            Self(bits)
        }

        pub fn is_default(self) -> bool {
            self.0 == Self::DEFAULT.0
        }

        pub fn set(self) {
            // SAFETY: it is the mode that Rust requires, or the one that this thread came with.
            unsafe { asm!("msr fpcr, {}", in(reg) self.0, options(nostack)) };
        }
    }
}

/// Elsewhere the mode is left to the host.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    #[derive(Clone, Copy)]
    pub struct Mode;

    impl Mode {
        pub const DEFAULT: Self = Self;

        pub fn current() -> Self {
            Self
        }

        pub fn is_default(self) -> bool {
            true
        }

        pub fn set(self) {}
    }
}
