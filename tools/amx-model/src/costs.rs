//! What each instruction needs.

use iced_x86::Mnemonic::*;
use iced_x86::{FlowControl, Instruction, OpKind};

pub(crate) const PRODUCT_ISSUE: u64 = 16;
pub(crate) const PRODUCT_LATENCY: u64 = 52;
pub(crate) const TILE_LOAD_ISSUE: u64 = 8;
pub(crate) const TILE_LOAD_LATENCY: u64 = 45;
pub(crate) const HINTED_LOAD_ISSUE: u64 = 33;
pub(crate) const HINTED_LOAD_LATENCY: u64 = 48;
pub(crate) const TILE_STORE_ISSUE: u64 = 16;
pub(crate) const CONFIGURE_LATENCY: u64 = 204;

/// The ports that can execute an operation. While 512-bit code runs, vectors have only two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ports {
    Scalar,
    Zero,
    Five,
    ZeroOrFive,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cost {
    /// So many operations besides any load or store, and the cycles until their result.
    Plain {
        ports: Ports,
        operations: u64,
        latency: u64,
    },
    /// A conditional jump, which is predicted and shares the slot of its comparison.
    Fused,
    Prefetch {
        is_near: bool,
    },
    Configure,
    TileZero,
    /// With the hint, its lines are not kept in L1.
    TileLoad {
        has_hint: bool,
    },
    TileStore,
    Product,
}

pub(crate) fn cost(instruction: &Instruction) -> Cost {
    use Ports::*;
    let plain = |ports, operations, latency| Cost::Plain { ports, operations, latency };
    let kinds = || (0..instruction.op_count()).map(|operand| instruction.op_kind(operand));
    let has_memory = || kinds().any(|kind| kind == OpKind::Memory);
    let is_wide = instruction.op0_register().is_zmm();
    match instruction.mnemonic() {
        Tdpbssd | Tdpbsud | Tdpbusd | Tdpbuud | Tdpbf16ps => Cost::Product,
        Tileloadd => Cost::TileLoad { has_hint: false },
        Tileloaddt1 => Cost::TileLoad { has_hint: true },
        Tilestored => Cost::TileStore,
        Tilezero => Cost::TileZero,
        Ldtilecfg | Tilerelease => Cost::Configure,
        Prefetcht0 | Prefetchw => Cost::Prefetch { is_near: true },
        Prefetcht1 | Prefetcht2 => Cost::Prefetch { is_near: false },
        _ if instruction.flow_control() == FlowControl::ConditionalBranch => Cost::Fused,

        // Renaming or the memory ports do all of these.
        Mov | Nop | Push | Pop | Vzeroupper | Movups | Movaps | Movdqa | Movdqu | Vmovups
        | Vmovaps | Vmovupd | Vmovapd | Vmovdqa | Vmovdqu | Vmovdqa32 | Vmovdqa64 | Vmovdqu32
        | Vmovdqu64 => plain(Scalar, 0, 0),
        Movzx | Vmovss | Vmovsd | Vmovd | Vmovq | Vbroadcastss | Vbroadcastsd | Vpbroadcastd
        | Vpbroadcastq | Vbroadcasti32x4 | Vbroadcastf32x4 | Vbroadcasti128
            if has_memory() =>
        {
            plain(Scalar, 0, 0)
        }
        Imul | Mul | Bsr | Bsf | Lzcnt | Tzcnt | Popcnt => plain(Scalar, 1, 3),
        Div | Idiv => plain(Scalar, 12, 14),

        Vdivps => plain(Zero, if is_wide { 11 } else { 5 }, 18),
        Vdivss | Divss => plain(Zero, 3, 11),
        Vpsllw | Vpslld | Vpsllq | Vpsrlw | Vpsrld | Vpsrlq | Vpsraw | Vpsrad | Vpsllvd
        | Vpsrlvd | Vpmaxud | Vpminud | Vpmaxsd | Vpminsd => plain(Zero, 1, 1),
        Vmovd | Vmovq | Vucomiss | Kmovw | Kmovd | Kmovq => plain(ZeroOrFive, 1, 3),
        Vpshufb | Vpshufd | Vshufps | Vshufpd | Vpermilps | Vmovshdup | Vpunpcklbw | Vpunpckhbw
        | Vpunpcklwd | Vpunpckhwd | Vpunpckldq | Vpunpckhdq | Vpunpcklqdq | Vpunpckhqdq
        | Vunpcklps | Vunpckhps | Vmovhlps => plain(Five, 1, 1),
        Vpermd | Vpermps | Vpermq | Vpermw | Vpermb | Vpermt2d | Vpermi2d | Vpermt2ps
        | Vpermt2q | Vshufi32x4 | Vshufi64x2 | Vshuff32x4 | Vperm2f128 | Vperm2i128
        | Vextracti128 | Vextractf128 | Vextracti32x4 | Vextracti32x8 | Vextracti64x4
        | Vextractf64x4 | Vinserti128 | Vinserti32x4 | Vinserti32x8 | Vinserti64x4
        | Vbroadcastss | Vpbroadcastb | Vpbroadcastw | Vpbroadcastd | Vpbroadcastq | Vpmovzxbw
        | Vpmovzxbd | Vpmovzxwd | Vpmovsxbw | Vpmovsxbd | Vpackssdw | Vpacksswb | Vcmpps => {
            plain(Five, 1, 3)
        }
        Vpmovwb | Vpmovdb | Vpmovdw | Vpmovsdb | Vpextrd | Vpextrq | Vpinsrd => plain(Five, 2, 4),
        Vcvtph2ps | Vcvtps2ph | Vcvtsi2ss | Vrndscaleps | Vpmulld => plain(ZeroOrFive, 2, 8),
        Vcvtne2ps2bf16 | Vcvtneps2bf16 => plain(ZeroOrFive, 4, 8),
        Vpand | Vpandd | Vpandq | Vandps | Vpor | Vpord | Vporq | Vpxor | Vpxord | Vpxorq
        | Vxorps | Vpternlogd | Vpternlogq | Vpaddb | Vpaddw | Vpaddd | Vpaddq | Vpsubb
        | Vpsubw | Vpsubd => plain(ZeroOrFive, 1, 1),
        // What is left of vector code is floating point and integer multiplication.
        _ if (0..2).any(|i| instruction.op_register(i).is_vector_register()) => {
            plain(ZeroOrFive, 1, 4)
        }
        _ => plain(Scalar, 1, 1),
    }
}
