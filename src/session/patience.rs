//! How long a connection's requests may wait, so that none is sent after its driver has given up on it.
//!
//! Some drivers send a refused request to one node after another, all within one timeout, and no proxy knows how long it
//! has waited at the others. So the refusal of a request that has waited in vain is timed to take an exact part of that
//! timeout: a half, say. The next try then either has time for a whole wait, or does not begin, on a ring of any size.

use std::time::Duration;

use crate::protocol::{
    Opcode, Version,
    envelope::Envelope,
    handshake::Startup,
    request::{self, message},
};

/// A driver notices its timeout up to this late, and may begin another try until then.
const TIMER_SLACK: Duration = Duration::from_millis(200);

/// What is left of the timeout when the last try is sent at the end of its wait.
const MARGIN: Duration = Duration::from_millis(100);

/// Within its timeout, the Java driver waits a second for more changes and then reads the new schema. The nodes use
/// that time to catch up, and by default it leaves none to hold the answer.
const JAVAS_OWN_TIME: Duration = Duration::from_secs(2);

/// A driver's default timeout, and the wait that it leaves time for.
#[derive(Clone, Copy, Debug)]
struct Times {
    timeout: Duration,
    max_wait: Duration,
    /// Whether a request's tries on all nodes count against one timeout.
    is_shared: bool,
}

impl Times {
    const fn in_all(timeout_secs: u64, max_wait_millis: u64) -> Self {
        Self {
            timeout: Duration::from_secs(timeout_secs),
            max_wait: Duration::from_millis(max_wait_millis),
            is_shared: true,
        }
    }

    const fn per_try(timeout_secs: u64, max_wait_millis: u64) -> Self {
        Self { is_shared: false, ..Self::in_all(timeout_secs, max_wait_millis) }
    }
}

/// The shortest of all, which is assumed for a driver that is not known. There is time for two tries.
const JAVA_4: Times = Times::in_all(2, 800);
/// Every name of version 4 differs from this.
const JAVA_3_NAME: &str = "DataStax Java Driver";
const JAVA_3: Times = Times::per_try(12, 6000);
/// By the start of `APPLICATION_NAME`. These fail on Overloaded, so they wait for most of their timeouts.
const BULK_JOBS: [(&str, Times); 2] = [
    ("DataStax Bulk Loader", Times::in_all(300, 280_000)),
    ("Spark-Cassandra-Connector", Times::in_all(120, 110_000)),
];
/// By a part of `DRIVER_NAME`, in lower case.
const DRIVERS: [(&str, Times); 5] = [
    // It retries every statement. This is the longest wait that leaves time for four tries, so that it hears the
    // refusals of three replicas.
    (PYTHON, Times::in_all(10, 2250)),
    ("node.js", Times::per_try(12, 6000)),
    ("gocql", Times::per_try(11, 5000)),
    ("scylladb rust", Times::in_all(30, 14_500)),
    // It has no timeout, so it gets that of the other Rust driver.
    ("cdrs", Times::per_try(30, 15_000)),
];
const PYTHON: &str = "python";
/// cqlsh's `COPY FROM` ends if it has had no result for its timeout.
const COPY_FROM: Times = Times::per_try(60, 55_000);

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
    by_name: &'static Times,
    likeness: Likeness,
    is_java: bool,
}

impl Patience {
    pub(super) fn new(startup: &Startup) -> Self {
        let application = startup.application.as_deref().unwrap_or_default();
        let name = startup.driver_name.as_deref().unwrap_or_default();
        let lower = name.to_lowercase();
        let known = BULK_JOBS
            .iter()
            .find(|(start, _)| application.starts_with(start))
            .or(DRIVERS.iter().find(|(part, _)| lower.contains(part)))
            .map(|(_, times)| times)
            .or((name == JAVA_3_NAME).then_some(&JAVA_3));
        let may_be_copy = lower.contains(PYTHON) && startup.codec.is_none();
        Self {
            by_name: known.unwrap_or(&JAVA_4),
            likeness: if may_be_copy { Likeness::Copy } else { Likeness::Other },
            is_java: lower.contains("java"),
        }
    }

    /// Learns from a request that reads or writes an application's data.
    pub(super) fn on_work(&mut self, request: &Envelope, version: Version, has_keyspace: bool) {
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

    fn times(&self) -> Times {
        if self.likeness == Likeness::Copy { COPY_FROM } else { *self.by_name }
    }

    /// How long after its arrival the answer to a schema change may be held. A `max_wait` above the driver's default
    /// timeout shows that the application has raised it.
    pub(super) fn longest_hold(&self, max_wait: Duration) -> Duration {
        let timeout = self.times().timeout.max(max_wait);
        timeout.saturating_sub(if self.is_java { JAVAS_OWN_TIME } else { timeout / 4 })
    }

    pub(super) fn max_wait(&self) -> Duration {
        self.times().max_wait
    }

    /// How long to hold back the refusal of a request that has `waited`, where requests may wait for `max_wait`.
    pub(super) fn refusal_delay(&self, waited: Duration, max_wait: Duration) -> Duration {
        let Times { timeout, is_shared, .. } = self.times();
        if !is_shared || waited < max_wait {
            return Duration::ZERO;
        }
        let in_all = timeout + TIMER_SLACK;
        let tries = in_all.as_millis() / (max_wait + TIMER_SLACK + MARGIN).as_millis();
        let each = in_all.checked_div(tries.try_into().unwrap_or(u32::MAX));
        each.unwrap_or_default().saturating_sub(waited)
    }

    /// What to add to a refusal, if it may go to a `COPY FROM`.
    pub(super) fn advice(&self) -> Option<&'static str> {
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
        for (driver, application, millis) in [
            (java, "shop", 800),
            ("DataStax Java driver for Apache Cassandra(R)", "", 800),
            ("DataStax Java Driver", "", 6000),
            ("Apache Cassandra Node.js Driver", "", 6000),
            ("github.com/apache/cassandra-gocql-driver/v2", "", 5000),
            ("ScyllaDB Rust Driver", "", 14_500),
            (java, "DataStax Bulk Loader LOAD_20261229", 280_000),
            (java, "Spark-Cassandra-Connector-app-7", 110_000),
            ("", "", 800),
        ] {
            assert_eq!(
                patience(driver, application).max_wait().as_millis(),
                millis,
                "{driver} {application}"
            );
        }
    }

    #[test]
    fn the_waits_at_any_number_of_nodes_end_within_a_timeout_that_they_share() {
        let all = DRIVERS.iter().chain(&BULK_JOBS).map(|(_, times)| times).chain([&JAVA_4]);
        for times in all.filter(|times| times.is_shared) {
            let patience = Patience { by_name: times, likeness: Likeness::Other, is_java: false };
            for max_wait in [times.max_wait, times.max_wait.min(Duration::from_secs(1))] {
                let refused_after = max_wait + patience.refusal_delay(max_wait, max_wait);
                let starts = (0..1000).map(|earlier_tries| refused_after * earlier_tries);
                let last =
                    starts.take_while(|start| *start + MARGIN < times.timeout + TIMER_SLACK).last().unwrap();
                assert!(last + max_wait + MARGIN <= times.timeout, "{times:?} {max_wait:?}");
            }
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
                patience.max_wait().as_millis()
            });
            assert_eq!((waits, patience.advice().is_some()), ([55_000, 2250, 2250], is_advised));
        }
    }
}
