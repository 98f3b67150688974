//! The `tm` command: parse, call the workbench, render.

mod cli;

use mimalloc::sys::mi_option_purge_delay;

/// A run is hundreds of small allocations, many of which another thread frees.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // In milliseconds. By default it keeps freed pages for seconds, in which a suite makes many more.
    mimalloc::option_set(mi_option_purge_delay, 100);
    toolmill::init();
    let code = cli::main();
    // Otherwise it gives its pages back one by one, just before the system takes them all.
    mimalloc::option_set(mi_option_purge_delay, -1);
    code
}
