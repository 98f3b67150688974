//! The `tm` command: parse, call the workbench, render.

mod cli;

fn main() -> std::process::ExitCode {
    toolmill::init();
    cli::main()
}
