//! Hands libFuzzer's input to the check that `CQL_THROTTLE_FUZZ` names.

#![no_main]

#[path = "../integration/parsers/checks.rs"]
mod checks;

use std::{env, sync::LazyLock};

static CHECK: LazyLock<checks::Check> = LazyLock::new(|| {
    let name = env::var("CQL_THROTTLE_FUZZ").expect("CQL_THROTTLE_FUZZ to name a target");
    checks::ALL.iter().find(|(each, _)| *each == name).expect("a target of that name").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));
