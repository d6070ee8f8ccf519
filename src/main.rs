//! The installed `kfd-watch`.

fn main() -> std::process::ExitCode {
    kfd_watch::main()
}
