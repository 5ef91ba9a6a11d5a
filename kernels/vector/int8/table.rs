//! The integer layouts that every vector back end has kernels for.

/// A kernel on `$lanes` for each layout, named from `$prefix` to `$suffix`.
///
/// A row gives the layout's blocks and codes, then its dot product with VNNI and without. `$which`
/// picks one of those: `vnni` or `plain`. `$nest` is the caller's `decode` or `prefill`, which
/// chooses the tile.
macro_rules! int8_kernels {
    ($prefix:literal, $suffix:literal, $lanes:ty, $which:ident, $nest:ident) => {{
        use $crate::kernels::vector::codes::*;
        use $crate::kernels::vector::int8::dot::*;
        use $crate::kernels::vector::int8::{block, super_block};
        type L = $lanes;
        // `Signed` unpacks in fewer instructions, and `Words` multiplies in fewer.
        #[allow(dead_code, reason = "VNNI has no use for it")]
        type Wide = int8_kernels!(@ $nest Signed<L>, Words<L>);
        int8_kernels!(@ $prefix, $suffix, $which, $nest,
            "q1":        block::Groups<128>,           Signs,        Quads<L>,    CentredHalves<L, 4>;
            "q2-small":  block::SmallGroups,           TwoBits,      Quads<L>,    CentredHalves<L, 4>;
            "q2-group":  block::Groups<128>,           TwoBits,      Quads<L>,    CentredHalves<L, 4>;
            "q3-small":  block::SmallGroups,           ThreeBits,    Quads<L>,    CentredHalves<L, 4>;
            "q4":        block::Centred,               Nibbles,      Quads<L>,    Halves<L, 4>;
            "q4-offset": block::WithOffset,            Nibbles,      Quads<L>,    Halves<L, 4>;
            "q4-zero":   block::WithZero,              Nibbles,      Quads<L>,    Halves<L, 4>;
            "q4-small":  block::SmallGroups,           Nibbles,      Quads<L>,    CentredHalves<L, 4>;
            "q4-group":  block::Groups<128>,           Nibbles,      Quads<L>,    CentredHalves<L, 4>;
            "q5":        block::Centred,               FiveBits,     Quads<L>,    Halves<L, 5>;
            "q5-offset": block::WithOffset,            FiveBits,     Quads<L>,    Halves<L, 5>;
            "q5-small":  block::SmallGroups,           FiveBits,     Quads<L>,    Pairs<L>;
            "q6-small":  block::SmallGroups,           SixBits,      Quads<L>,    Pairs<L>;
            "q8":        block::Centred,               Bytes,        Quads<L>,    Words<L>;
            "q8-small":  block::SmallGroups,           Bytes,        Quads<L>,    Words<L>;
            "q8-group":  block::Groups<256>,           Bytes,        Quads<L>,    Words<L>;
            "iq4":       block::Centred,               WideLevels,   Quads<L>,    Wide;
            "fp4":       block::WithPower,             NarrowLevels, Quads<L>,    Halves<L, 5>;
            "nvfp4":     block::WithE4m3,              NarrowLevels, Quads<L>,    Halves<L, 5>;
            "q2k":       super_block::WithOffsets<16>, TwoBits,      Quads<L, 4>, Halves<L, 2>;
            "q3k":       super_block::Centred<16>,     ThreeBits,    Quads<L, 4>, CentredHalves<L, 6>;
            "q4k":       super_block::WithOffsets<32>, Nibbles,      Quads<L>,    Halves<L, 4>;
            "q5k":       super_block::WithOffsets<32>, FiveBits,     Quads<L>,    Halves<L, 5>;
            "q6k":       super_block::Centred<16>,     SixBits,      Quads<L>,    CentredHalves<L, 6>;
            "iq4k":      super_block::Centred<32>,     WideLevels,   Quads<L>,    Wide;
            "book":      super_block::Centred<16>,     NarrowLevels, Quads<L, 5>, CentredHalves<L, 6>;
            "book-16":   super_block::Centred<16>,     MediumLevels, Quads<L>,    Pairs<L>;
            "book-32":   super_block::Centred<32>,     MediumLevels, Quads<L>,    Pairs<L>;
        )
    }};
    (@ $prefix:literal, $suffix:literal, $which:ident, $nest:ident, $(
        $name:literal: $method:ident::$blocks:ident$(<$len:literal>)?, $codes:ty, $vnni:ty, $plain:ty;
    )*) => {
        &[$(
            $nest::<$method::Int8Of<int8_kernels!(@ $which $vnni, $plain), $method::$blocks$(<$len>)?, $codes>>(
                concat!($prefix, "-", $name, "-", stringify!($nest), $suffix),
            ),
        )*]
    };
    (@ decode $decode:ty, $prefill:ty) => { $decode };
    (@ prefill $decode:ty, $prefill:ty) => { $prefill };
    (@ vnni $vnni:ty, $plain:ty) => { $vnni };
    (@ plain $vnni:ty, $plain:ty) => { $plain };
}
pub(crate) use int8_kernels;
