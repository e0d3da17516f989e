//! Shotover with its own transforms.

fn main() {
    shotover::runner::Shotover::new().run_block();
}
