//! How long a connection's requests may wait, so that none is sent after its driver has given up on it.

use std::time::Duration;

use crate::{
    admission::ClientOptions,
    protocol::{
        Opcode, Version,
        envelope::Envelope,
        handshake::Startup,
        request::{self, message},
    },
};

/// By the start of `APPLICATION_NAME`. These fail on Overloaded, so they wait for most of their timeouts of 300 and 120 s.
const BULK_JOBS: [(&str, u64); 2] = [("DataStax Bulk Loader", 280), ("Spark-Cassandra-Connector", 110)];
/// By a part of `DRIVER_NAME`, in lower case: half of its timeout, which leaves time for the node and for a retry.
/// Python gets under a third, because it tries every node within one timeout, and may wait at each.
const DRIVERS: [(&str, u64); 5] =
    [(PYTHON, 3), ("node.js", 6), ("gocql", 5), ("scylladb rust", 15), ("cdrs", 15)];
const PYTHON: &str = "python";
/// Version 3 waits 12 s. Every name of version 4, which waits 2 s, differs from it.
const JAVA_3: (&str, u64) = ("DataStax Java Driver", 6);
/// Of the 60 s that cqlsh's `COPY FROM` waits.
const COPY_FROM: Duration = Duration::from_secs(55);

const UNLOGGED: u8 = 1;
const CONSISTENCY_ONE: u16 = 1;

/// `COPY FROM` has the Python driver's name, and is known only by what it sends. Ordered from the most like it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// With no compression, and after `USE`, nothing but unlogged batches at a level that no driver has by default.
    Copy,
    /// Nothing but batches, as it sends with other settings.
    Batches,
    Other,
}

#[derive(Debug)]
pub(super) struct Patience {
    by_name: Duration,
    likeness: Likeness,
}

impl Patience {
    pub fn new(startup: &Startup) -> Self {
        let application = startup.application.as_deref().unwrap_or_default();
        let name = startup.driver_name.as_deref().unwrap_or_default();
        let lower = name.to_lowercase();
        let known = BULK_JOBS
            .into_iter()
            .find(|(start, _)| application.starts_with(start))
            .or(DRIVERS.into_iter().find(|(part, _)| lower.contains(part)))
            .or((name == JAVA_3.0).then_some(JAVA_3));
        let may_be_copy = lower.contains(PYTHON) && startup.codec.is_none();
        Self {
            by_name: known.map_or(ClientOptions::SHORTEST_WAIT, |(_, seconds)| Duration::from_secs(seconds)),
            likeness: if may_be_copy { Likeness::Copy } else { Likeness::Other },
        }
    }

    /// Learns from a request that reads or writes an application's data.
    pub fn on_work(&mut self, request: &Envelope, version: Version, has_keyspace: bool) {
        if self.likeness == Likeness::Other {
            return;
        }
        let likeness = if !request.header.is(Opcode::Batch) {
            Likeness::Other
        } else if has_keyspace && type_and_consistency(request, version) == Some((UNLOGGED, CONSISTENCY_ONE))
        {
            Likeness::Copy
        } else {
            Likeness::Batches
        };
        self.likeness = self.likeness.max(likeness);
    }

    pub fn max_wait(&self) -> Duration {
        if self.likeness == Likeness::Copy { COPY_FROM } else { self.by_name }
    }

    /// What to add to a refusal, if it may go to a `COPY FROM`.
    pub fn advice(&self) -> Option<&'static str> {
        (self.likeness != Likeness::Other)
            .then_some("; if this is a bulk load, give its tenant preset = \"batch\"")
    }
}

fn type_and_consistency(batch: &Envelope, version: Version) -> Option<(u8, u16)> {
    let message = message(&batch.header, batch.body()).ok()?;
    let (_, parameters) = request::batch(message, version).ok()?;
    Some((*message.rest().first()?, parameters.consistency))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::envelope::Header;

    fn patience(driver: &str, application: &str) -> Patience {
        let (driver_name, application) = (Some(driver.into()), Some(application.into()));
        Patience::new(&Startup { driver_name, application, ..Startup::default() })
    }

    #[test]
    fn each_driver_waits_for_less_than_its_timeout_and_an_unknown_one_as_the_shortest_does() {
        let java = "Apache Cassandra Java Driver";
        for (driver, application, seconds) in [
            (java, "shop", 1),
            ("DataStax Java driver for Apache Cassandra(R)", "", 1),
            ("DataStax Java Driver", "", 6),
            ("Apache Cassandra Node.js Driver", "", 6),
            ("github.com/apache/cassandra-gocql-driver/v2", "", 5),
            ("ScyllaDB Rust Driver", "", 15),
            (java, "DataStax Bulk Loader LOAD_20261229", 280),
            (java, "Spark-Cassandra-Connector-app-7", 110),
            ("", "", 1),
        ] {
            assert_eq!(patience(driver, application).max_wait().as_secs(), seconds, "{driver} {application}");
        }
    }

    #[test]
    fn a_python_connection_is_taken_for_copy_from_only_until_it_sends_anything_else() {
        let batch = |kind, level| Envelope::new(Header::new(4, 0, Opcode::Batch), &[kind, 0, 0, 0, level, 0]);
        let execute = Envelope::new(Header::new(4, 0, Opcode::Execute), &[]);
        for (other, is_advised) in [(batch(0, 1), true), (batch(1, 10), true), (execute, false)] {
            let mut patience = patience("Apache Cassandra Python Driver", "");
            let waits = [&batch(1, 1), &other, &batch(1, 1)].map(|request| {
                patience.on_work(request, Version::V4, true);
                patience.max_wait().as_secs()
            });
            assert_eq!((waits, patience.advice().is_some()), ([55, 3, 3], is_advised));
        }
    }
}
