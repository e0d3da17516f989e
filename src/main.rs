//! The `cql-throttle` binary.

fn main() {}
