//! Removes a half-written file when the program is ended by a signal, or for want of memory.

pub use system::{exit_at_once, remove_if_interrupted};

#[cfg(unix)]
mod system {
    use std::ffi::{CString, c_char, c_int};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::ptr::null_mut;
    use std::sync::atomic::AtomicPtr;
    use std::sync::atomic::Ordering::SeqCst;

    /// Ctrl-C, Ctrl-\, `kill`, a closed terminal, and `ulimit -f`.
    const SIGNALS: [c_int; 5] =
        [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP, libc::SIGXFSZ];

    /// Null, or a path that is never freed, since a handler on another thread may be reading it.
    static UNFINISHED: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

    pub struct Watch(());

    /// Until the result is dropped. The program writes one file at a time.
    pub fn remove_if_interrupted(path: &Path) -> Watch {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
        UNFINISHED.store(path.into_raw(), SeqCst);
        for signal in SIGNALS {
            // SAFETY: zeros are a valid `sigaction`, and the handler makes only calls that one may.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                // `nohup` has asked for one to be ignored.
                if action.sa_sigaction == libc::SIG_DFL {
                    action.sa_sigaction = end as *const () as usize;
                    libc::sigaction(signal, &action, null_mut());
                }
            }
        }
        Watch(())
    }

    impl Drop for Watch {
        fn drop(&mut self) {
            UNFINISHED.store(null_mut(), SeqCst);
        }
    }

    fn remove() {
        let path = UNFINISHED.load(SeqCst);
        if !path.is_null() {
            // SAFETY: it is a C string that is never freed.
            unsafe { libc::unlink(path) };
        }
    }

    /// The shell must see that the signal ended the program, or a loop around it would go on.
    extern "C" fn end(signal: c_int) {
        remove();
        // The action is reset only now, because `timeout` sends its signal twice.
        // SAFETY: both take numbers, and a handler may call them.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }

    /// Runs no destructor, which might allocate.
    pub fn exit_at_once(status: c_int) -> ! {
        remove();
        // SAFETY: it takes a number.
        unsafe { libc::_exit(status) }
    }
}

#[cfg(not(unix))]
mod system {
    pub fn remove_if_interrupted(_: &std::path::Path) -> impl Sized + use<> {}

    pub fn exit_at_once(status: i32) -> ! {
        std::process::exit(status)
    }
}
