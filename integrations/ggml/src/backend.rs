//! What ggml calls a back end: a stream of graphs on the device.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use anyhow::{Context, Result};
use qgemm::in_default_float_mode;

use crate::abi::{
    Backend, DEVICE_CPU, Device, FLAG_COMPUTE, STATUS_FAILED, STATUS_SUCCESS, Tensor, USAGE_COMPUTE,
};
use crate::buffer::PLAIN;
use crate::compute::{Computer, can_join};
use crate::device::name;
use crate::host::{Ops, host, log_error};
use crate::support::Product;
use crate::threads::Threads;

static GUID: [u8; 16] = *b"qgemm back end 1";

struct State {
    threads: Arc<Threads>,
    computer: Mutex<Computer>,
}

pub extern "C" fn new(device: &'static Device, _settings: *const c_char) -> *mut Backend {
    let threads = Arc::new(Threads::new());
    let Ok(computer) = Computer::new(threads.clone()).inspect_err(log_error) else {
        return ptr::null_mut();
    };
    let state = Box::new(State { threads, computer: Mutex::new(computer) });
    Box::into_raw(Box::new(Backend {
        guid: &GUID,
        name,
        free,
        transfers: [None; _],
        copy: note_lender,
        synchronize_and_plans: [None; _],
        compute,
        events_and_optimize: [None; _],
        device,
        context: Box::into_raw(state).cast(),
    }))
}

unsafe extern "C" fn free(backend: *mut Backend) {
    // SAFETY: `new` boxed both, and ggml frees a back end once.
    drop(unsafe { Box::from_raw(Box::from_raw(backend).context.cast::<State>()) });
}

fn state(backend: &Backend) -> &State {
    // SAFETY: ggml calls these functions only with a back end from `new`.
    unsafe { &*backend.context.cast() }
}

pub extern "C" fn set_threads(backend: &Backend, count: c_int) {
    state(backend).threads.set_count(count.max(1) as usize);
}

/// Whether it is in the memory that a scheduler has for this back end's results and copies.
fn is_scheduled(tensor: &Tensor) -> bool {
    tensor
        .buffer()
        .is_some_and(|buffer| ptr::eq(buffer.kind, &PLAIN) && buffer.usage == USAGE_COMPUTE)
}

/// Leaves the copying to ggml, but notes in the copy which CPU back end it comes from. The scheduler
/// owns the copy and needs that back end, so the note is good for as long as it can be read.
unsafe extern "C" fn note_lender(
    from: *mut c_void,
    _: *mut c_void,
    _: *const Tensor,
    copy: *mut Tensor,
) -> bool {
    let ggml = &host().ggml;
    // SAFETY: ggml passes a back end, and a tensor whose `extra` belongs to its buffer's owner.
    unsafe {
        if is_scheduled(&*copy)
            && (ggml.backend_dev_type)((ggml.backend_get_device)(from)) == DEVICE_CPU
        {
            (*copy).extra = from;
        }
    }
    false
}

unsafe extern "C" fn compute(backend: &Backend, graph: *mut c_void) -> c_int {
    let ggml = &host().ggml;
    // SAFETY: ggml passes a graph whose nodes are tensors, with their data, that are ours to write.
    let done = in_default_float_mode(|| unsafe {
        match (ggml.graph_n_nodes)(graph) as usize {
            0 => Ok(()),
            count => {
                run(state(backend), slice::from_raw_parts((ggml.graph_nodes)(graph).cast(), count))
            }
        }
    });
    done.inspect_err(log_error).map_or(STATUS_FAILED, |()| STATUS_SUCCESS)
}

/// # Safety
///
/// As for [`Computer::run`], but results may be empty.
unsafe fn run(State { threads, computer }: &State, nodes: &[&Tensor]) -> Result<()> {
    let ops = host().ops;
    let has_work = |node: &&&Tensor| {
        let is_view = node.op == Ops::NONE || ops.views.contains(&node.op);
        !is_view && node.flags & FLAG_COMPUTE != 0 && !node.sizes.contains(&0)
    };
    let products = nodes.iter().filter(has_work).map(|node| {
        Product::of(ops, node)
            .with_context(|| format!("{:?} is not a product that qgemm takes", node.name()))
    });
    let mut computer = computer.lock().expect("a panic aborts");
    for products in products.collect::<Result<Vec<_>>>()?.chunk_by(can_join) {
        let x = products[0].x;
        // SAFETY: the caller's promise, and that of `note_lender`. A scheduler runs one graph at a
        // time on the CPU.
        unsafe {
            threads.borrow_from(if is_scheduled(x) { x.extra } else { ptr::null_mut() });
            computer.run(products)?;
        }
    }
    Ok(())
}
