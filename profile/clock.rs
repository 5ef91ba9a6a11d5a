//! The time-stamp counter where it is steady, which is read in a third of the time of `Instant`.

use std::sync::LazyLock;
use std::time::Duration;

use crate::host::CachePadded;

/// Making it takes a millisecond, to find the counter's rate.
static CLOCK: LazyLock<CachePadded<(quanta::Clock, u64)>> = LazyLock::new(|| {
    let clock = quanta::Clock::new();
    let origin = clock.raw();
    CachePadded((clock, origin))
});

/// Ticks since the first call.
#[inline]
pub(super) fn ticks() -> u64 {
    let (clock, origin) = &**CLOCK;
    clock.raw().saturating_sub(*origin)
}

pub(super) fn duration(ticks: u64) -> Duration {
    CLOCK.0.0.delta(0, ticks)
}
