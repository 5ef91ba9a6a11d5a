//! The ggml that loaded this library: its functions, and the checks that it is the one we know.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::offset_of;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use libloading::os::unix::{Library, RTLD_NOW};

use crate::abi::{
    API_VERSION, Backend, Buffer, BufferCalls, BufferType, ContextSettings, CustomOp, Device,
    Tensor,
};

type Opaque = *mut c_void;

macro_rules! functions {
    ($($name:ident: fn $arguments:tt $(-> $result:ty)?,)*) => {
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn $arguments $(-> $result)?,)*
        }

        impl Functions {
            fn find(library: &Library) -> Result<Self> {
                // SAFETY: each has the type that ggml's headers give it, and ggml stays loaded.
                Ok(unsafe { Self { $($name: find(library, concat!("ggml_", stringify!($name)))?,)* } })
            }
        }
    };
}

functions! {
    backend_buffer_init: fn(&'static BufferType, BufferCalls, Opaque, usize) -> *mut Buffer,
    backend_buft_alloc_buffer: fn(*const BufferType, usize) -> *mut Buffer,
    backend_buft_alloc_buffer_n: fn(*const BufferType, *mut *mut Tensor, c_int) -> *mut Buffer,
    backend_buft_is_host: fn(*const BufferType) -> bool,
    backend_cpu_buffer_type: fn() -> *const BufferType,
    backend_dev_type: fn(Opaque) -> c_int,
    backend_get_device: fn(Opaque) -> Opaque,
    backend_graph_compute: fn(Opaque, Opaque) -> c_int,
    build_forward_expand: fn(Opaque, *mut Tensor),
    custom_4d: fn(Opaque, u32, i64, i64, i64, i64, Opaque, c_int, CustomOp, c_int, Opaque) -> *mut Tensor,
    free: fn(Opaque),
    graph_n_nodes: fn(Opaque) -> c_int,
    graph_nodes: fn(Opaque) -> *const *const Tensor,
    init: fn(ContextSettings) -> Opaque,
    log_internal: fn(c_int, *const c_char, ...),
    new_graph_custom: fn(Opaque, usize, bool) -> Opaque,
    op_name: fn(c_int) -> *const c_char,
}

/// `GOMP_parallel`, which GCC's and LLVM's OpenMP both have: a function, its argument, the threads
/// and flags.
pub type Parallel = unsafe extern "C" fn(unsafe extern "C" fn(Opaque), Opaque, u32, u32);

pub struct Host {
    pub ggml: Functions,
    pub ops: Ops,
    /// Present if the CPU back end's threads are OpenMP's.
    pub parallel: Option<Parallel>,
}

/// The numbers of operations, which change from one ggml to the next.
#[derive(Clone, Copy)]
pub struct Ops {
    pub mul_mat: c_int,
    pub mul_mat_id: c_int,
    /// Those that compute nothing.
    pub views: [c_int; 4],
}

impl Ops {
    /// That of a tensor that is not a result.
    pub const NONE: c_int = 0;
}

static HOST: OnceLock<Host> = OnceLock::new();

pub fn host() -> &'static Host {
    HOST.get().expect("ggml reaches this library only through its entry point")
}

pub fn log_error(error: &anyhow::Error) {
    const LEVEL_ERROR: c_int = 4;
    let text = CString::new(format!("{error:#}")).unwrap_or_default();
    // SAFETY: the format takes one C string.
    unsafe { (host().ggml.log_internal)(LEVEL_ERROR, c"qgemm: %s\n".as_ptr(), text.as_ptr()) };
}

pub fn connect() -> Result<()> {
    // A program that opened ggml by itself may not have made its symbols global.
    let library = [c"libggml.so.1", c"libggml.so.0"]
        .into_iter()
        .find_map(loaded)
        .unwrap_or_else(Library::this);
    // SAFETY: both have these types in every ggml that loads back ends.
    let (cpu, function) = unsafe {
        let by_name: unsafe extern "C" fn(*const c_char) -> Opaque =
            find(&library, "ggml_backend_reg_by_name")
                .context("ggml must be a shared library, as it is by default")?;
        (by_name(c"CPU".as_ptr()), find(&library, "ggml_backend_reg_get_proc_address")?)
    };
    ensure!(!cpu.is_null(), "ggml has no CPU back end");
    // SAFETY: every version of a registration starts with its number.
    let version = unsafe { *cpu.cast::<c_int>() };
    ensure!(
        version == API_VERSION,
        "this ggml has version {version} of the back-end API, and qgemm needs {API_VERSION}"
    );
    check_layouts(&library)?;
    let ggml = Functions::find(&library)?;
    let (ops, parallel) = (find_ops(&ggml)?, find_openmp(cpu, function));
    HOST.get_or_init(|| Host { ggml, ops, parallel });
    Ok(())
}

fn loaded(name: &CStr) -> Option<Library> {
    // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no initializer runs.
    unsafe { Library::open(Some(name.to_str().ok()?), RTLD_NOW | libc::RTLD_NOLOAD) }.ok()
}

/// # Safety
///
/// `T` must be the function's type, and its library must stay loaded.
unsafe fn find<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    let symbol = unsafe { library.get::<T>(name) };
    Ok(*symbol.ok().with_context(|| format!("this program does not export {name}"))?)
}

/// ggml has added to its structures without raising the API's version. So each of these accessors
/// is given words that hold their own offsets, and must return that of the field we expect.
fn check_layouts(library: &Library) -> Result<()> {
    let offsets: [usize; 128] = std::array::from_fn(|word| word * size_of::<usize>());
    for (accessor, expected) in [
        ("ggml_backend_buft_get_device", offset_of!(BufferType, device)),
        ("ggml_backend_buffer_get_type", offset_of!(Buffer, kind)),
        ("ggml_backend_get_device", offset_of!(Backend, device)),
        ("ggml_backend_dev_backend_reg", offset_of!(Device, registration)),
        ("ggml_get_data", offset_of!(Tensor, data)),
    ] {
        // SAFETY: it returns one pointer from a structure that is smaller than `offsets`.
        let actual = unsafe {
            find::<unsafe extern "C" fn(*const usize) -> usize>(library, accessor)?(
                offsets.as_ptr(),
            )
        };
        ensure!(
            actual == expected,
            "this ggml has another version of the back-end API: {accessor} reads byte {actual}, not {expected}"
        );
    }
    Ok(())
}

fn find_ops(ggml: &Functions) -> Result<Ops> {
    /// Every ggml has more operations than this, and has the wanted ones among them.
    const SEARCHED: c_int = 64;
    let number = |name: &CStr| {
        // SAFETY: the number is that of an operation, and its name is a static C string.
        let found = (0..SEARCHED).find(|&op| unsafe { CStr::from_ptr((ggml.op_name)(op)) } == name);
        found.with_context(|| format!("this ggml has no operation {name:?}"))
    };
    Ok(Ops {
        mul_mat: number(c"MUL_MAT")?,
        mul_mat_id: number(c"MUL_MAT_ID")?,
        views: [number(c"RESHAPE")?, number(c"VIEW")?, number(c"PERMUTE")?, number(c"TRANSPOSE")?],
    })
}

/// Finds the very OpenMP that the CPU back end is linked to, if it says that it uses one.
fn find_openmp(
    cpu: Opaque,
    function: unsafe extern "C" fn(Opaque, *const c_char) -> Option<Features>,
) -> Option<Parallel> {
    // SAFETY: the features are pairs of C strings, which end with a null name. `dladdr` fills
    // `place` if it succeeds. The CPU back end, and so its OpenMP, outlives every graph.
    unsafe {
        let features = function(cpu, c"ggml_backend_get_features".as_ptr())?;
        let list = features(cpu);
        let names = (0..).map(|index| (*list.add(index))[0]).take_while(|name| !name.is_null());
        names.map(|name| CStr::from_ptr(name)).find(|&name| name == c"OPENMP")?;
        let mut place: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(features as *const c_void, &mut place) != 0;
        let library = is_found.then(|| loaded(CStr::from_ptr(place.dli_fname))).flatten()?;
        find(&library, "GOMP_parallel").ok()
    }
}

type Features = unsafe extern "C" fn(Opaque) -> *const [*const c_char; 2];
