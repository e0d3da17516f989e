//! Names the statements that keep failing, and logs when each begins to and recovers.

use std::collections::{BTreeMap, BTreeSet};

use super::{Page, status::RunawayStatus};
use crate::{admission::Runaway, statement::Catalog};

/// A fault of many statements must not become a flood of log lines.
const MAX_NAMED: usize = 100;

#[derive(Clone, Debug, Default)]
pub(super) struct Runaways(pub Vec<RunawayStatus>);

fn identity(runaway: &RunawayStatus) -> [&String; 3] {
    [&runaway.tenant, &runaway.node, &runaway.statement]
}

impl Runaways {
    pub(super) fn update(&mut self, mut all: Vec<Runaway>, catalog: &Catalog) {
        all.sort_by(|a, b| (&a.tenant, a.statement, &a.node).cmp(&(&b.tenant, b.statement, &b.node)));
        let describe = |runaway: &Runaway| RunawayStatus {
            tenant: runaway.tenant.to_string(),
            node: runaway.node.to_string(),
            statement: runaway.statement.to_string(),
            outline: catalog
                .find_for(runaway.statement, runaway.hides_keyspace)
                .map(|known| known.outline.to_string())
                .unwrap_or_default(),
            trouble: runaway.trouble.name().into(),
        };
        let before = std::mem::replace(&mut self.0, all.iter().take(MAX_NAMED).map(describe).collect());
        let [was, is] = [&before, &self.0].map(|all| all.iter().map(identity).collect::<BTreeSet<_>>());
        for new in self.0.iter().filter(|runaway| !was.contains(&identity(runaway))) {
            let RunawayStatus { tenant, node, statement, outline, trouble } = new;
            tracing::warn!(tenant, node, statement, outline, trouble, "runaway statement");
        }
        for RunawayStatus { tenant, node, statement, .. } in
            before.iter().filter(|old| !is.contains(&identity(old)))
        {
            tracing::info!(tenant, node, statement, "runaway statement recovered");
        }
    }

    pub(super) fn add_to(&self, page: &mut Page) {
        let mut nodes = BTreeMap::<_, u64>::new();
        self.0
            .iter()
            .for_each(|runaway| *nodes.entry((&runaway.tenant, &runaway.statement)).or_default() += 1);
        for ((tenant, statement), count) in nodes {
            let help = "The nodes at which a tenant's statement keeps failing.";
            page.gauge(
                "runaway_statement_nodes",
                help,
                &[("tenant", tenant), ("statement", statement)],
                count,
            );
        }
    }
}
