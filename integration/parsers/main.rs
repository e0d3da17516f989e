//! The fuzzer's checks on well-formed inputs and on seeded damage to them. `make fuzz` does the long search.

mod examples;

use std::{env, fs, path::Path};

use testkit::parsers;

#[test]
fn every_parser_holds_up_to_damaged_examples() {
    for (name, check) in parsers::ALL {
        let mut rng = fastrand::Rng::with_seed(1);
        for example in examples::of(name) {
            check(&example);
            for _ in 0..(100_000 / example.len()).clamp(10, 500) {
                let mut damaged = example.clone();
                for _ in 0..rng.u8(1..4) {
                    damaged[rng.usize(..example.len())] =
                        rng.choice([0, 1, 0x7F, 0xFF, rng.clone().u8(..)]).unwrap();
                }
                check(&damaged[..if rng.bool() { example.len() } else { rng.usize(..example.len()) }]);
            }
        }
    }
}

#[test]
#[ignore = "make fuzz runs it, to start each corpus"]
fn write_corpus() {
    let root = env::var("CQL_THROTTLE_CORPUS").unwrap();
    for (name, _) in parsers::ALL {
        let folder = Path::new(&root).join(name);
        fs::create_dir_all(&folder).unwrap();
        for (number, example) in examples::of(name).iter().enumerate() {
            fs::write(folder.join(format!("example-{number}")), example).unwrap();
        }
    }
}
