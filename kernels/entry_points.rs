//! The functions inside which each set of instructions is allowed.
//!
//! Every kernel is compiled as an instance of one of these. rustc gives each module to one thread,
//! so each has a module of its own.

macro_rules! entry_points {
    ($($name:ident: $features:literal,)*) => {$(
        pub(super) mod $name {
            #[target_feature(enable = $features)]
            pub fn enter(body: impl FnOnce()) {
                body();
            }
        }
    )*};
}

entry_points! {
    avx2: "avx2,fma,f16c",
    avx_vnni: "avx2,fma,f16c,avxvnni",
    avx512: "avx512f,avx512bw,avx512vl",
    avx512_vnni: "avx512f,avx512bw,avx512vl,avx512vnni",
    // The BF16 instructions are in assembly, which needs no feature.
    avx512_bf16: "avx512f,avx512bw,avx512vl,avx512vnni",
}
