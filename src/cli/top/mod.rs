//! `top`: the rankings of many proxies, added up, once or live.

mod board;
#[cfg(test)]
mod tests;
mod view;

use std::{
    io::{self, IsTerminal, Write},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use clap::Args;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, KeyCode, KeyModifiers},
};

use self::board::{Board, Snapshot};
use super::{
    Failure,
    past::{Past, When},
    print_json,
    proxies::{Addresses, Proxies, Unanswered},
};
use crate::telemetry::rankings::Measure;

const REFRESH: Duration = Duration::from_secs(1);

/// How long a new snapshot can wait to be drawn.
const KEY_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
pub(super) struct Top {
    #[command(flatten)]
    proxies: Addresses,
    #[command(flatten)]
    when: When,
    /// What to rank by
    #[arg(long, value_enum, default_value_t)]
    sort: Measure,
    /// Show partition keys and customers, which are users' data
    #[arg(long, conflicts_with = "When")]
    keys: bool,
    /// Print the rankings once, as is done when the output is no terminal
    #[arg(long)]
    once: bool,
    /// Print the rankings once, as JSON
    #[arg(long)]
    json: bool,
}

fn snapshot(proxies: &Proxies, keys: bool) -> Snapshot {
    Snapshot::of(proxies.get(&format!("/top?keys={keys}")))
}

impl Top {
    pub(super) fn run(self) -> Result<(), Failure> {
        if let Some(query) = self.when.query() {
            return Past::of(self.proxies, query, self.sort)?.print(self.json);
        }
        let proxies = self.proxies.open()?;
        let mut board = Board::new(self.sort, self.keys);
        if io::stdout().is_terminal() && !(self.once || self.json) {
            let outcome = watch(&mut ratatui::try_init()?, proxies, board);
            ratatui::restore();
            return Ok(outcome?);
        }
        board.show(snapshot(&proxies, self.keys));
        if self.json {
            print_json(&board.snapshot)
        } else {
            write!(io::stdout(), "{}", view::as_text(&board))
        }?;
        Unanswered::check(&board.snapshot.unanswered)
    }
}

fn watch(terminal: &mut DefaultTerminal, proxies: Proxies, mut board: Board) -> io::Result<()> {
    let (sender, snapshots) = mpsc::sync_channel(1);
    let keys = Arc::new(AtomicBool::new(board.keys));
    let wanted = Arc::clone(&keys);
    // In a thread of its own, so that a proxy that does not answer holds up no key.
    thread::spawn(move || {
        while sender.send(snapshot(&proxies, wanted.load(Relaxed))).is_ok() {
            thread::sleep(REFRESH);
        }
    });
    loop {
        snapshots.try_iter().for_each(|snapshot| board.show(snapshot));
        terminal.draw(|frame| view::draw(frame, &board))?;
        if !event::poll(KEY_POLL)? {
            continue;
        }
        match event::read()?.as_key_press_event().map(|key| (key.code, key.modifiers)) {
            Some((KeyCode::Char('q') | KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL)) => {
                return Ok(());
            }
            Some((KeyCode::Char(key), _)) => board.press(key),
            _ => {}
        }
        keys.store(board.keys, Relaxed);
    }
}
