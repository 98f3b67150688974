//! The allocator, and when it gives memory back.

use std::cell::Cell;
use std::time::{Duration, Instant};

use mimalloc::sys::mi_option_purge_delay;

/// A run is hundreds of small allocations, many of which another thread frees.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default it keeps freed pages for seconds, in which a suite makes many more.
pub fn prepare() {
    const MILLISECONDS: std::ffi::c_long = 100;
    mimalloc::option_set(mi_option_purge_delay, MILLISECONDS);
}

/// Work moves to another thread at each wait for the store, and each keeps pages for every size that
/// it has ever used. So that a server does not grow for hours, spare threads end and the others trim.
pub fn keep_threads_lean(runtime: &mut tokio::runtime::Builder) {
    runtime.thread_keep_alive(Duration::from_millis(20));
    runtime.on_thread_park(trim_thread);
}

fn trim_thread() {
    thread_local!(static TRIMMED: Cell<Instant> = Cell::new(Instant::now()));
    if TRIMMED.get().elapsed() >= Duration::from_secs(1) {
        mimalloc::collect(true);
        TRIMMED.set(Instant::now());
    }
}

/// Otherwise it gives its pages back one by one, just before the system takes them all.
pub fn before_exit() {
    mimalloc::option_set(mi_option_purge_delay, -1);
}
