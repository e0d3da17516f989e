//! The `cql-throttle` binary.

fn main() -> std::process::ExitCode {
    cql_throttle::cli::main()
}
