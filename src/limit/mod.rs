//! Limiters. Each takes `now` as an argument, and none needs a task to refill it.

pub mod pool;
