//! `check`: prints the settings in force, as a file that gives the same ones, or tries what they name.

use std::io::{self, Write};

use clap::Args;

use super::{Failure, Settings, connect};
use crate::{config::Config, topology::Ring};

#[derive(Debug, Args)]
pub(super) struct Check {
    #[command(flatten)]
    settings: Settings,
    /// Try the nodes, the certificates, the store and etcd, and print how each went
    #[arg(long)]
    connect: bool,
}

impl Check {
    pub(super) fn run(self) -> Result<(), Failure> {
        let (config, secrets) = self.settings.load()?;
        if self.connect { connect::try_all(&config, secrets) } else { Ok(print(&config)?) }
    }
}

fn print(config: &Config) -> io::Result<()> {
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
