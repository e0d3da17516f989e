//! `check`: prints the settings in force, as a file that gives the same ones.

use std::io::{self, Write};

use super::{Failure, Settings};
use crate::topology::Ring;

pub(super) fn check(settings: Settings) -> Result<(), Failure> {
    let (config, _) = settings.load()?;
    let mut out = io::stdout().lock();
    write!(out, "{config}")?;
    let ring = Ring::new(config.topology.clone());
    for (index, (node, address)) in ring.contact_addresses().enumerate() {
        if index == 0 {
            writeln!(out, "\n# Contact points for drivers:")?;
        }
        writeln!(out, "#   {address} for {node}")?;
    }
    Ok(())
}
