//! Gets from the real CPU into the [`Stepper`] and back.
//!
//! The handler of SIGILL only redirects its thread to [`emulate`], on a stack of its own. So the
//! emulator runs outside any signal handler, and the emulated code keeps its whole stack.

use std::arch::{asm, naked_asm};
use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::io::{Cursor, Write};
use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::Ordering;

use iced_x86::Instruction;
use memmap2::MmapMut;

use crate::registers::{RSP, Registers};
use crate::stepper::{Stepper, TILE_PRODUCTS};
use crate::tiles::Fault;
use crate::{Machine, host};

const STACK_BYTES: usize = 1 << 20;

/// One thread's emulator. The handler makes only the stack, since it may have little of its own.
struct Thread {
    stack: MmapMut,
    stepper: UnsafeCell<Option<Box<Stepper>>>,
}

thread_local! {
    static THREAD: Thread = Thread {
        stack: guarded_stack(),
        stepper: UnsafeCell::new(None),
    };
    /// The `Run` that the next marker starts.
    static RUN: Cell<*mut c_void> = const { Cell::new(null_mut()) };
    static IS_EMULATING: Cell<bool> = const { Cell::new(false) };
}

fn guarded_stack() -> MmapMut {
    let mut stack = MmapMut::map_anon(STACK_BYTES).expect("cannot map a stack");
    // SAFETY: it is the mapping's own lowest page, which only an overflow reaches.
    let status = unsafe { libc::mprotect(stack.as_mut_ptr().cast(), 1, libc::PROT_NONE) };
    assert_eq!(status, 0, "cannot guard a stack");
    stack
}

/// From now on, every thread emulates the AMX and AVX-512 instructions that the CPU refuses.
///
/// It replaces the process's handler of SIGILL. In gdb, say `handle SIGILL nostop noprint pass`.
pub fn install() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // The standard library keeps the first answers that it gets, and they must be true ones.
        host::vector_bytes();
        // SAFETY: zeros are a valid `sigaction`, and the handler has the type that its flag says.
        let status = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handle as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(libc::SIGILL, &action, null_mut())
        };
        assert_eq!(status, 0, "cannot handle SIGILL");
    });
}

/// [`install`]s the emulator, and runs `body` on `machine`, about a hundred times slower.
///
/// `body` must not start a thread or a process, or another run. Other threads see the real CPU.
pub fn run<T>(machine: &mut Machine, body: impl FnOnce() -> T) -> T {
    struct Marked;
    impl Drop for Marked {
        fn drop(&mut self) {
            marker();
        }
    }
    #[inline(never)]
    fn call<T>(body: impl FnOnce() -> T) -> T {
        std::hint::black_box(body)()
    }

    install();
    assert!(RUN.get().is_null(), "runs cannot nest");
    let mut run = Some(machine);
    RUN.set((&raw mut run).cast());
    marker();
    let _ends_the_run = Marked;
    call(body)
}

/// How many tile products this process has emulated.
pub fn tile_products() -> u64 {
    TILE_PRODUCTS.load(Ordering::Relaxed)
}

fn marker() {
    // SAFETY: the emulator is installed, and skips this instruction.
    unsafe { asm!("ud1 r15d, r15d") };
}

/// What the handler leaves at the top of the emulator's stack.
#[repr(C)]
struct Suspended {
    /// What `iretq` pops: `rip`, `cs`, the flags, `rsp` and `ss`.
    frame: [u64; 5],
    /// The real registers. Those that the CPU lacks are unused.
    registers: Registers,
}

/// Calls [`redirect`] on an aligned stack, which QEMU 7.2 does not give a handler.
#[unsafe(naked)]
extern "C" fn handle(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "and rsp, -16",
        "call {redirect}",
        "leave",
        "ret",
        redirect = sym redirect,
    )
}

extern "C" fn redirect(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    use libc::*;
    const ORDER: [c_int; 16] = [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ];
    // SAFETY: with `SA_SIGINFO` the third argument is the interrupted thread's context.
    let real = unsafe { &mut (*context.cast::<ucontext_t>()).uc_mcontext.gregs };
    if IS_EMULATING.replace(true) {
        die(SIGILL, format_args!("this CPU lacks an instruction that it was left to execute"));
    }
    let top = THREAD.with(|thread| thread.stack.as_ptr_range().end);
    let suspended = top.cast::<Suspended>().cast_mut().wrapping_sub(1);
    // SAFETY: it is inside the stack, which is idle. Any bytes are valid for it.
    let registers = unsafe { &mut (*suspended).registers };
    registers.general = ORDER.map(|index| real[index as usize] as u64);
    registers.rip = real[REG_RIP as usize] as u64;
    registers.flags = real[REG_EFL as usize] as u64;
    real[REG_RIP as usize] = enter as *const () as i64;
    real[REG_RSP as usize] = suspended as i64;
    real[REG_RBX as usize] = host::vector_bytes() as i64;
}

/// Repeats an instruction for each register number in the list, which it knows as `\i`.
macro_rules! each {
    (0..8, $line:literal) => {
        each!("0,1,2,3,4,5,6,7", $line)
    };
    (0..16, $line:literal) => {
        each!("0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", $line)
    };
    (16..32, $line:literal) => {
        each!("16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31", $line)
    };
    ($numbers:literal, $line:literal) => {
        concat!(".irp i,", $numbers, "\n", $line, "\n.endr")
    };
}

/// Saves the vector registers, calls [`emulate`], and resumes the thread where that left it.
/// `rsp` points to the [`Suspended`], and `rbx` holds the bytes in a real vector register.
#[unsafe(naked)]
unsafe extern "sysv64" fn enter() -> ! {
    naked_asm!(
        "cld",
        each!(0..16, r"movups [rsp + {vectors} + 64 * \i], xmm\i"),
        "cmp rbx, 32",
        "jb 3f",
        each!(0..16, r"vmovups [rsp + {vectors} + 64 * \i], ymm\i"),
        "je 2f",
        each!(0..16, r"vmovups [rsp + {vectors} + 64 * \i], zmm\i"),
        each!(16..32, r"vmovups [rsp + {vectors} + 64 * \i], zmm\i"),
        each!(0..8, r"kmovq [rsp + {masks} + 8 * \i], k\i"),
        "2: vzeroupper",
        "3: mov rdi, rsp",
        "call {emulate}",
        each!(0..16, r"movups xmm\i, [rsp + {vectors} + 64 * \i]"),
        "cmp rbx, 32",
        "jb 4f",
        each!(0..16, r"vmovups ymm\i, [rsp + {vectors} + 64 * \i]"),
        "je 4f",
        each!(0..16, r"vmovups zmm\i, [rsp + {vectors} + 64 * \i]"),
        each!(16..32, r"vmovups zmm\i, [rsp + {vectors} + 64 * \i]"),
        each!(0..8, r"kmovq k\i, [rsp + {masks} + 8 * \i]"),
        "4: mov qword ptr [rsp + 8], 0",
        "mov [rsp + 8], cs",
        "mov qword ptr [rsp + 32], 0",
        "mov [rsp + 32], ss",
        "mov rax, [rsp + {general}]",
        "mov rcx, [rsp + {general} + 8]",
        "mov rdx, [rsp + {general} + 16]",
        "mov rbx, [rsp + {general} + 24]",
        "mov rbp, [rsp + {general} + 40]",
        "mov rsi, [rsp + {general} + 48]",
        "mov rdi, [rsp + {general} + 56]",
        each!("8,9,10,11,12,13,14,15", r"mov r\i, [rsp + {general} + 8 * \i]"),
        "iretq",
        general = const offset_of!(Suspended, registers.general),
        masks = const offset_of!(Suspended, registers.masks),
        vectors = const offset_of!(Suspended, registers.vectors),
        emulate = sym emulate,
    )
}

extern "sysv64" fn emulate(suspended: &mut Suspended) {
    THREAD.with(|thread| {
        // SAFETY: only this function uses the cell, and `IS_EMULATING` keeps it from nesting.
        let stepper = unsafe { &mut *thread.stepper.get() };
        let stepper = stepper.get_or_insert_with(|| Box::new(Stepper::new()));
        copy_real(&suspended.registers, &mut stepper.registers);
        // SAFETY: the pointer is null, or `run` is waiting at its first marker with a live machine.
        let run =
            unsafe { RUN.get().cast::<Option<&mut Machine>>().as_mut() }.and_then(Option::take);
        let is_run = run.is_some();
        // SAFETY: these are this thread's registers, and it is suspended until `enter` goes on.
        if let Err((instruction, fault)) = unsafe { stepper.resume(run) } {
            report(&instruction, fault);
        }
        if is_run {
            RUN.set(null_mut());
        }
        copy_real(&stepper.registers, &mut suspended.registers);
    });
    let Registers { rip, flags, general, .. } = suspended.registers;
    suspended.frame = [rip, 0, flags, general[RSP], 0];
    IS_EMULATING.set(false);
}

/// Copies what the real CPU has.
fn copy_real(from: &Registers, to: &mut Registers) {
    (to.general, to.rip, to.flags) = (from.general, from.rip, from.flags);
    let bytes = host::vector_bytes();
    if bytes == 64 {
        (to.vectors, to.masks) = (from.vectors, from.masks);
    } else {
        for (to, from) in to.vectors[..16].iter_mut().zip(&from.vectors) {
            to.0[..32].copy_from_slice(&from.0[..32]);
        }
    }
}

fn report(instruction: &Instruction, fault: Fault) -> ! {
    let (signal, name, reason) = match fault {
        Fault::Undefined(reason) => (libc::SIGILL, "#UD", reason),
        Fault::Protection(reason) => (libc::SIGSEGV, "#GP", reason),
    };
    die(
        signal,
        format_args!("{name} in {:?} at {:#x}: {reason}", instruction.code(), instruction.ip()),
    )
}

/// Ends the process as the hardware's fault would, with one line to say why.
fn die(signal: c_int, message: std::fmt::Arguments<'_>) -> ! {
    let mut line = Cursor::new([0; 256]);
    let _ = writeln!(line, "amx-emu: {message}");
    // SAFETY: the bytes are valid, and the signal's default action ends the process.
    unsafe {
        libc::write(2, line.get_ref().as_ptr().cast(), line.position() as usize);
        libc::signal(signal, libc::SIG_DFL);
        let mut blocked = std::mem::zeroed();
        libc::sigaddset(&mut blocked, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &blocked, null_mut());
        libc::raise(signal);
    }
    std::process::abort()
}
