//! The allocator, and when it gives memory back.

use std::cell::Cell;
use std::time::{Duration, Instant};

use mimalloc::sys::mi_option_purge_delay;

/// An allocator that suits a run: hundreds of small allocations, often freed by another thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Has freed pages given back soon. By default they stay for seconds, while a suite makes more.
pub fn prepare() {
    const MILLISECONDS: std::ffi::c_long = 100;
    mimalloc::option_set(mi_option_purge_delay, MILLISECONDS);
}

/// Ends spare threads and trims the others, so that a server does not grow for hours. Work moves to
/// another thread at each wait for the store, and each keeps pages for every size that it has used.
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

/// Stops giving pages back one by one, since the system is about to take them all.
pub fn before_exit() {
    mimalloc::option_set(mi_option_purge_delay, -1);
}
