//! The `tm` command: parse, call the workbench, render.

mod cli;

fn main() -> std::process::ExitCode {
    cli::memory::prepare();
    toolmill::init();
    let code = cli::main();
    cli::memory::before_exit();
    code
}
