//! The `tm` command: it parses, asks for an operation and renders the reply.

mod cli;

fn main() -> std::process::ExitCode {
    cli::memory::prepare();
    toolmill::init();
    let code = cli::main();
    cli::memory::before_exit();
    code
}
