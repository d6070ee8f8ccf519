//! `cargo run --example kfd-watch`: the same program as the installed one.

fn main() -> std::process::ExitCode {
    kfd_watch::main()
}
