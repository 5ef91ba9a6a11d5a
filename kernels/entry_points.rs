//! The functions inside which each set of instructions is allowed.
//!
//! Every kernel is compiled as an instance of one of these. rustc gives each module to one thread,
//! so each has a module of its own.

pub(super) mod avx2 {
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn enter(body: impl FnOnce()) {
        body();
    }
}

pub(super) mod avx_vnni {
    #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
    pub fn enter(body: impl FnOnce()) {
        body();
    }
}

pub(super) mod avx512 {
    #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
    pub fn enter(body: impl FnOnce()) {
        body();
    }
}

pub(super) mod avx512_vnni {
    #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
    pub fn enter(body: impl FnOnce()) {
        body();
    }
}

pub(super) mod avx512_vbmi {
    #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vbmi")]
    pub fn enter(body: impl FnOnce()) {
        body();
    }
}

/// The BF16 instructions are in assembly, which needs no feature.
pub(super) mod avx512_bf16 {
    #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
    pub fn enter(body: impl FnOnce()) {
        body();
    }
}
