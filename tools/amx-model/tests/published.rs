//! The model against what has been published for real Sapphire Rapids cores.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

use std::arch::asm;

#[derive(Clone, Copy)]
#[repr(align(4096))]
struct Step(#[expect(dead_code, reason = "the tiles read it")] [u8; 4096]);

const STEPS: usize = 4096;

/// The share of the peak at which 2 × 2 tiles multiply operands that take so many bytes.
fn share_of_peak(bytes: usize) -> f64 {
    let operands = vec![Step([0; 4096]); bytes / size_of::<Step>()];
    let mut config = [0_u8; 64];
    config[0] = 1;
    config[16..32].copy_from_slice(&[64, 0].repeat(8));
    config[48..56].fill(16);
    // SAFETY: the emulator executes the instructions. The four loads cover one `Step`.
    let [_, usage] = amx_model::model(|| unsafe {
        asm!("ldtilecfg [{}]", in(reg) &config);
        for step in operands.iter().cycle().take(STEPS) {
            asm!(
                "tileloadd tmm4, [{0} + {1}]",
                "tileloadd tmm6, [{0} + {1} + 1024]",
                "tdpbf16ps tmm0, tmm4, tmm6",
                "tileloadd tmm7, [{0} + {1} + 2048]",
                "tdpbf16ps tmm1, tmm4, tmm7",
                "tileloadd tmm5, [{0} + {1} + 3072]",
                "tdpbf16ps tmm2, tmm5, tmm6",
                "tdpbf16ps tmm3, tmm5, tmm7",
                in(reg) step, in(reg) 64_usize,
            );
        }
    });
    assert_eq!(usage.tiles, 64 * STEPS as u64);
    usage.tiles as f64 / usage.cycles as f64
}

#[test]
fn operands_in_l1_reach_the_peak() {
    let share = share_of_peak(32 << 10);
    assert!((0.98..=1.0).contains(&share), "{share}");
}

#[test]
fn operands_in_l2_reach_three_quarters() {
    let share = share_of_peak(512 << 10);
    assert!((share - 0.748).abs() < 0.02, "{share}");
}

#[test]
fn operands_in_l3_reach_an_eighth() {
    let share = share_of_peak(16 << 20);
    assert!((0.11..=0.15).contains(&share), "{share}");
}

#[test]
fn a_product_waits_for_the_one_before_on_its_tile() {
    let mut config = [0_u8; 64];
    (config[0], config[16], config[18], config[20]) = (1, 4, 4, 4);
    config[48..51].fill(1);
    // SAFETY: the emulator executes the instructions, which read only `config`.
    let [usage, _] = amx_model::model(|| unsafe {
        asm!("ldtilecfg [{}]", ".rept 1000", "tdpbssd tmm0, tmm1, tmm2", ".endr", in(reg) &config);
    });
    assert_eq!(usage.cycles / 1000, 52);
}
