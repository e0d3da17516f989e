//! The test kit, with a `Proxy` that runs the binary of this build.

pub use testkit::*;

testkit::proxy_at!(env!("CARGO_BIN_EXE_cql-throttle"));

pub fn binary() -> std::process::Command {
    Proxy::binary()
}
