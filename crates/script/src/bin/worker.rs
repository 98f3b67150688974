//! A program that is nothing but a worker.

fn main() -> std::process::ExitCode {
    toolmill_script::worker_main()
}
