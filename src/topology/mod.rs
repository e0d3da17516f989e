//! Which addresses drivers are told, and which node is behind each.

pub mod settings;
