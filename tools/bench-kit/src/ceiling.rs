//! The library's ceilings, as contenders.

use anyhow::Result;
use qgemm::Report;
use qgemm::unstable::{self, CeilingThreads};

use crate::timing::Contender;

/// Multiply-adds as the kernel of `report` does them, unless it is scalar. Each call does one
/// operation, so its rate is operations a second.
pub fn arithmetic(report: Report, threads: usize) -> Result<Option<Contender<'static>>> {
    let Some(ceiling) = unstable::ArithmeticCeiling::new(report) else { return Ok(None) };
    let threads = CeilingThreads::new(threads)?;
    Ok(Some(Box::new(move || ceiling.seconds_per_operation(&threads))))
}

/// Reading far more memory than any cache holds.
pub struct ReadCeiling {
    memory: unstable::ReadCeiling,
    threads: CeilingThreads,
}

impl ReadCeiling {
    /// Fills the memory, and finds the fastest way to read it.
    pub fn new(threads: usize) -> Result<Self> {
        let threads = CeilingThreads::new(threads)?;
        Ok(Self { memory: unstable::ReadCeiling::new(&threads)?, threads })
    }

    /// A contender whose calls each read one byte, so its rate is bytes a second.
    pub fn contender(&self) -> Contender<'_> {
        Box::new(|| self.memory.seconds_per_byte(&self.threads))
    }
}

#[cfg(all(test, target_arch = "x86_64", target_os = "linux"))]
#[test]
fn the_tile_ceilings_do_the_work_that_they_count() {
    use qgemm::{Format, Gemm, PackedWeights, Precision};

    if !amx_emu::runs_avx512() {
        return;
    }
    let machine = &mut amx_emu::Machine::default();
    let weights = PackedWeights::from_blocks(Format::Q4_0, &[], 0, 0).unwrap();
    for (precision, depth) in [(Precision::Int8, 64), (Precision::Bf16, 32)] {
        let gemm = amx_emu::run(machine, || Gemm::builder().precision(precision).build().unwrap());
        let peak = unstable::ArithmeticCeiling::new(gemm.plan(512, &weights).unwrap()).unwrap().0;
        let before = amx_emu::tile_products();
        amx_emu::run(machine, || peak.spin(10));
        let products = (amx_emu::tile_products() - before) as usize;
        assert_eq!(products * 2 * 16 * 16 * depth, 10 * peak.operations_per_iteration);
    }
}
