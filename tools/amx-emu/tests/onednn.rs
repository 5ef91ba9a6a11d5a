//! The emulator against oneDNN, whose kernels are proven on real AMX. They must give exact products
//! here too, and never fault. `docs/amx.md` has the command.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use amx_emu::Machine;
use half::bf16;
use libloading::Library;

type Handle = *mut c_void;

/// `dnnl_data_type_t`
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
enum Type {
    Bf16 = 2,
    F32 = 3,
    I32 = 4,
    I8 = 5,
    U8 = 6,
}

impl Type {
    fn encode(self, value: i32) -> Vec<u8> {
        match self {
            Self::Bf16 => bf16::from_f32(value as f32).to_le_bytes().into(),
            Self::F32 => (value as f32).to_le_bytes().into(),
            Self::I32 => value.to_le_bytes().into(),
            Self::I8 | Self::U8 => vec![value as u8],
        }
    }

    /// Every byte of this type. They and the sums here are exact in floats too.
    fn random(self, rng: &mut fastrand::Rng, len: usize) -> Vec<i32> {
        (0..len)
            .map(|_| if self == Self::U8 { rng.i32(0..256) } else { rng.i32(-128..128) })
            .collect()
    }
}

/// `dnnl_exec_arg_t`
#[repr(C)]
struct Argument(c_int, Handle);

/// `DNNL_ARG_SRC`, `DNNL_ARG_WEIGHTS`, `DNNL_ARG_DST` and `DNNL_ARG_SCRATCHPAD`
const ROLES: [c_int; 4] = [1, 33, 17, 80];
const OWN_SCRATCHPAD: c_int = 1;
const SCRATCHPAD_BYTES: i64 = 1 << 20;
const CPU_ENGINE: c_int = 1;
const IN_ORDER: c_int = 1;
const QUERY_NAME: c_int = 8;

/// Multiplies the first two row-major `matrices` into the third. The fourth is scratch. Returns the kernel's name.
///
/// # Safety
///
/// `library` must be oneDNN 3, and each matrix must have the size that its shape and type say.
unsafe fn matmul(
    library: &Library,
    [m, n, k]: [i64; 3],
    types: [Type; 3],
    matrices: &mut [Vec<u8>; 4],
) -> String {
    macro_rules! call {
        ($name:literal($($argument:expr => $type:ty),*)) => {{
            let function = library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name).unwrap();
            assert_eq!(function($($argument),*), 0, $name);
        }};
    }
    /// Handles are never destroyed: the process is short.
    macro_rules! create {
        ($name:literal($($arguments:tt)*)) => {{
            let mut handle = null_mut();
            call!($name(&mut handle => &mut Handle, $($arguments)*));
            handle
        }};
    }
    let (shapes, none) = ([[m, k], [k, n], [m, n], [1, SCRATCHPAD_BYTES]], null_mut());
    let types = [types[0], types[1], types[2], Type::U8];
    // SAFETY: the signatures are those of `dnnl.h`, and the matrices outlive the product.
    unsafe {
        let engine = create!("dnnl_engine_create"(CPU_ENGINE => c_int, 0 => usize));
        let stream = create!("dnnl_stream_create"(engine => Handle, IN_ORDER => c_int));
        let layouts = [0, 1, 2, 3].map(|i| {
            create!("dnnl_memory_desc_create_with_strides"(
                2 => c_int, &shapes[i] => &[i64; 2], types[i] => Type, none => Handle
            ))
        });
        let [x, weights, y, _] = layouts;
        let mut options = null_mut();
        call!("dnnl_primitive_attr_create"(&mut options => &mut Handle));
        call!("dnnl_primitive_attr_set_scratchpad_mode"(options => Handle, OWN_SCRATCHPAD => c_int));
        let plan = create!("dnnl_matmul_primitive_desc_create"(
            engine => Handle, x => Handle, weights => Handle, none => Handle, y => Handle,
            options => Handle
        ));
        let product = create!("dnnl_primitive_create"(plan => Handle));
        let arguments = [0, 1, 2, 3].map(|i| {
            let memory = create!("dnnl_memory_create"(
                layouts[i] => Handle, engine => Handle, matrices[i].as_mut_ptr() => *mut u8
            ));
            Argument(ROLES[i], memory)
        });
        call!("dnnl_primitive_execute"(
            product => Handle, stream => Handle, 4 => c_int, &arguments => &[Argument; 4]
        ));
        call!("dnnl_stream_wait"(stream => Handle));
        let mut name = std::ptr::null();
        call!("dnnl_primitive_desc_query"(
            plan => Handle, QUERY_NAME => c_int, 0 => c_int, &mut name => &mut *const c_char
        ));
        CStr::from_ptr(name).to_string_lossy().into()
    }
}

#[test]
#[ignore = "it needs AVX-512, and LIBDNNL set to the path of oneDNN 3"]
fn onednn_multiplies_exactly() {
    use Type::*;
    // SAFETY: the library is oneDNN, which is linked with OpenMP. A run cannot start threads.
    let library = unsafe {
        let library = Library::new(std::env::var("LIBDNNL").expect("LIBDNNL is not set")).unwrap();
        library.get::<unsafe extern "C" fn(c_int)>("omp_set_num_threads").unwrap()(1);
        library
    };
    let (mut machine, mut rng) = (Machine::default(), fastrand::Rng::with_seed(0));
    let mut kernels = BTreeSet::new();
    for types in [[U8, I8, I32], [I8, I8, I32], [Bf16, Bf16, F32]] {
        // Whole tiles, then tiles that are short in each direction.
        for [m, n, k] in [[64, 64, 256], [47, 64, 128], [32, 75, 192], [32, 64, 129], [53, 91, 331]]
        {
            let (x, weights) = (types[0].random(&mut rng, m * k), types[1].random(&mut rng, k * n));
            let exact = |i: usize| (0..k).map(|j| x[i / n * k + j] * weights[j * n + i % n]).sum();
            let expected: Vec<i32> = (0..m * n).map(exact).collect();
            let encode = |i: usize, values: &[i32]| -> Vec<u8> {
                values.iter().flat_map(|&value| types[i].encode(value)).collect()
            };
            // Where K is not whole tiles, oneDNN 3.13 loads scratch that it has not written.
            let scratch = vec![0; SCRATCHPAD_BYTES as usize];
            let mut matrices =
                [encode(0, &x), encode(1, &weights), encode(2, &vec![-1; m * n]), scratch];
            let (shape, before) = ([m, n, k].map(|size| size as i64), amx_emu::tile_products());
            // SAFETY: the matrices were made for this shape and these types.
            let kernel = amx_emu::run(&mut machine, || unsafe {
                matmul(&library, shape, types, &mut matrices)
            });
            let context = format!("{kernel}, {types:?}, {m} × {n} × {k}");
            assert!(amx_emu::tile_products() > before, "{context} used no tiles");
            assert!(matrices[2] == encode(2, &expected), "{context} is wrong");
            kernels.insert(kernel);
        }
    }
    println!("{} tile products in {kernels:?}", amx_emu::tile_products());
}
