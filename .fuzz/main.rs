//! Hands libFuzzer's input to the check that `CQL_THROTTLE_FUZZ` names.

#![no_main]

use std::{env, sync::LazyLock};

use testkit::parsers;

static CHECK: LazyLock<parsers::Check> = LazyLock::new(|| {
    let name = env::var("CQL_THROTTLE_FUZZ").expect("CQL_THROTTLE_FUZZ to name a target");
    parsers::ALL.iter().find(|(each, _)| *each == name).expect("a target of that name").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));
