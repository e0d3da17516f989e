//! Load on one connection, from a thread of its own, for as long as a test needs it.

use std::{
    io,
    thread::{self, JoinHandle},
    time::Duration,
};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Flood, Paced, Progress, Report, Schedule, evenly};
use crate::{Client, Request};

/// Longer than any test or benchmark.
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[must_use = "it stops when it is dropped"]
pub struct Load {
    progress: Progress,
    running: DropGuard,
    thread: JoinHandle<io::Result<Report>>,
}

impl Load {
    /// Sends a request whenever fewer than `in_flight` are unanswered.
    pub fn closed(client: Client, request: Request, in_flight: usize) -> Self {
        let mut flood = Flood::over(vec![client], &[request], in_flight).unwrap();
        Self::spawn(flood.progress(), move |stop| flood.run(Schedule::from_now(DAY), stop))
    }

    /// Sends on an even schedule whatever the answers, while stream ids last.
    pub fn open(client: Client, request: Request, per_second: u32) -> Self {
        let paced = Paced::over(client, vec![(0, request)]);
        Self::spawn(paced.progress(), move |stop| {
            paced.run(evenly(per_second), Schedule::from_now(DAY), stop)
        })
    }

    fn spawn(
        progress: Progress,
        run: impl FnOnce(&CancellationToken) -> io::Result<Report> + Send + 'static,
    ) -> Self {
        let stop = CancellationToken::new();
        Self { progress, running: stop.clone().drop_guard(), thread: thread::spawn(move || run(&stop)) }
    }

    pub fn results(&self) -> u64 {
        self.progress.results()
    }

    /// Hangs up. What is in flight counts as neither a result nor an error.
    #[track_caller]
    pub fn stop(self) -> Report {
        drop(self.running);
        self.thread.join().unwrap().expect("the connection to last as long as the load")
    }
}
