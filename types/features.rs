//! What a CPU and its operating system may have.

use std::fmt;

/// A set of instruction-set extensions. It proves nothing about this machine.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Features(u32);

impl Features {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const AVX2: Self = Self(1);
    pub(crate) const FMA: Self = Self(1 << 1);
    pub(crate) const F16C: Self = Self(1 << 2);
    pub(crate) const AVX512F: Self = Self(1 << 3);
    pub(crate) const AVX512BW: Self = Self(1 << 4);
    pub(crate) const AVX512VL: Self = Self(1 << 5);
    pub(crate) const AVX512VNNI: Self = Self(1 << 6);
    pub(crate) const AMX_TILE: Self = Self(1 << 7);
    pub(crate) const AMX_INT8: Self = Self(1 << 8);
    /// The operating system saves the 256-bit registers.
    pub(crate) const OS_YMM: Self = Self(1 << 9);
    /// The operating system saves the 512-bit and mask registers.
    pub(crate) const OS_ZMM: Self = Self(1 << 10);
    pub(crate) const AVX512BF16: Self = Self(1 << 11);
    pub(crate) const AMX_BF16: Self = Self(1 << 12);
    /// Palette 1 has eight tiles of 16 × 64 bytes.
    pub(crate) const PALETTE: Self = Self(1 << 13);
    /// The operating system saves the tiles.
    pub(crate) const OS_TILES: Self = Self(1 << 14);
    /// It has allowed this process to use them.
    pub(crate) const GRANT: Self = Self(1 << 15);
    /// A product with a known answer came out right.
    pub(crate) const KNOWN_ANSWER: Self = Self(1 << 16);
    pub(crate) const AVX_VNNI: Self = Self(1 << 17);
    pub(crate) const AVX512VBMI: Self = Self(1 << 18);

    /// Those that are not instructions.
    pub(crate) const CONDITIONS: Self = Self::OS_YMM
        .with(Self::OS_ZMM)
        .with(Self::PALETTE)
        .with(Self::OS_TILES)
        .with(Self::GRANT)
        .with(Self::KNOWN_ANSWER);

    pub(crate) const TILES: Self =
        Self::AMX_TILE.with(Self::AMX_INT8).with(Self::PALETTE).with(Self::OS_TILES);
    pub(crate) const TILES_GRANTED: Self = Self::TILES.with(Self::GRANT);
    pub(crate) const TILES_CHECKED: Self = Self::TILES_GRANTED.with(Self::KNOWN_ANSWER);

    pub(crate) const AVX2_BACKEND: Self =
        Self::AVX2.with(Self::FMA).with(Self::F16C).with(Self::OS_YMM);
    pub(crate) const AVX512_BACKEND: Self = Self::AVX2_BACKEND
        .with(Self::AVX512F)
        .with(Self::AVX512BW)
        .with(Self::AVX512VL)
        .with(Self::OS_ZMM);
    pub(crate) const AVX512_VNNI_SET: Self = Self::AVX512_BACKEND.with(Self::AVX512VNNI);
    pub(crate) const AMX_BACKEND: Self = Self::AVX512_VNNI_SET.with(Self::TILES_CHECKED);

    const NAMES: [(Self, &str); 19] = [
        (Self::AVX2, "avx2"),
        (Self::FMA, "fma"),
        (Self::F16C, "f16c"),
        (Self::AVX_VNNI, "avx_vnni"),
        (Self::AVX512F, "avx512f"),
        (Self::AVX512BW, "avx512bw"),
        (Self::AVX512VL, "avx512vl"),
        (Self::AVX512VNNI, "avx512_vnni"),
        (Self::AVX512VBMI, "avx512vbmi"),
        (Self::AVX512BF16, "avx512_bf16"),
        (Self::AMX_TILE, "amx_tile"),
        (Self::AMX_INT8, "amx_int8"),
        (Self::AMX_BF16, "amx_bf16"),
        (Self::PALETTE, "amx-palette"),
        (Self::OS_YMM, "os-ymm"),
        (Self::OS_ZMM, "os-zmm"),
        (Self::OS_TILES, "os-tiles"),
        (Self::GRANT, "amx-granted"),
        (Self::KNOWN_ANSWER, "amx-checked"),
    ];

    pub(crate) const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(crate) const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Less the feature of this name.
    pub fn less(self, name: &str) -> Self {
        self.without(
            Self::NAMES.iter().find(|known| known.1 == name).expect("no feature has that name").0,
        )
    }

    /// The name of each feature in the set.
    pub fn names(self) -> Vec<&'static str> {
        let present = Self::NAMES.into_iter().filter(|(feature, _)| self.contains(*feature));
        present.map(|(_, name)| name).collect()
    }
}

impl fmt::Debug for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().join(", "))
    }
}
