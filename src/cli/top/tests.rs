use ratatui::{Terminal, backend::TestBackend};

use super::{
    board::{Board, Snapshot},
    view,
};
use crate::{
    cli::proxies::{Answers, Unanswered},
    telemetry::rankings::{Measure, Ranked, Rankings},
};

fn row(id: &str, label: &str, requests: f64, node_seconds: f64) -> Ranked {
    Ranked {
        id: id.into(),
        label: label.into(),
        tenant: "etl".into(),
        requests,
        node_seconds,
        ..Ranked::default()
    }
}

/// Two proxies that each see `flood` requests a second of one tenant, and a third that is down.
fn snapshot(flood: f64) -> Snapshot {
    let rankings = Rankings {
        tenants: vec![
            Ranked { tenant: "web".into(), ..row("web", "", 900.0, 0.1) },
            row("etl", "", flood, 0.3),
        ],
        statements: (0..200).map(|n| row(&format!("{n:016x}"), "SELECT \x1b[2Jv", 1.0, 0.001)).collect(),
        partitions: vec![Ranked {
            key: Some("'alice'".into()),
            ..row("00000000000000ab", "shop.carts", flood, 0.3)
        }],
        ..Rankings::default()
    };
    Snapshot::of(Answers {
        answered: vec![("a".into(), rankings.clone()), ("b".into(), rankings)],
        unanswered: vec![Unanswered { admin: "10.0.0.3:9180".into(), error: "refused".into() }],
    })
}

fn screen(board: &Board, width: u16, height: u16) -> Vec<String> {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| view::draw(frame, board)).unwrap();
    let lines = terminal.backend().buffer().content.chunks(width.into());
    let words = |line: String| line.split_whitespace().collect::<Vec<_>>().join(" ");
    lines.map(|cells| words(cells.iter().map(|cell| cell.symbol()).collect())).collect()
}

fn board() -> Board {
    let mut board = Board::new(Measure::Time, false);
    [50.0, 200.0, 400.0].into_iter().for_each(|flood| board.show(snapshot(flood)));
    board
}

#[test]
fn it_adds_up_proxies_draws_trends_and_fits_every_ranking() {
    let expected = [
        "cql-throttle top proxies: 2 last 5 s, by node time",
        "no answer from 10.0.0.3:9180 (refused)",
        "1 TENANT REQ/s REFUSED/s NODE TIME BYTES/s P99 TREND",
        "etl 800 0 75% 0 B - ▁▄█",
        "web 1800 0 25% 0 B - ███",
        "",
        "2 STATEMENT REQ/s REFUSED/s NODE TIME BYTES/s P99 TREND",
        "0000000000000000 2.0 0 0% 0 B - ███ [etl] SELECT [2Jv",
        "0000000000000001 2.0 0 0% 0 B - ███ [etl] SELECT [2Jv",
        "",
        "3 PARTITION REQ/s REFUSED/s NODE TIME BYTES/s P99 TREND",
        "00000000000000ab 800 0 75% 0 B - ▁▄█ [etl] shop.carts",
        "",
        "q quit s sort k keys 1-5 one ranking 0 all",
    ];
    assert_eq!(screen(&board(), 120, 14), expected);
}

#[test]
fn keys_sort_zoom_and_reveal() {
    let mut board = board();
    board.press('s');
    assert!(screen(&board, 120, 14)[3].starts_with("web "));
    "3k".chars().for_each(|key| board.press(key));
    let lines = screen(&board, 120, 14);
    assert!(lines[2].starts_with("3 PARTITION") && lines[3].ends_with("shop.carts 'alice'"), "{lines:?}");
    assert_eq!(lines[4..13].concat(), "");
    "0k".chars().for_each(|key| board.press(key));
    let text = screen(&board, 120, 14).concat();
    assert!(text.contains("1 TENANT") && !text.contains("alice"));
}

#[test]
fn any_size_of_terminal_will_do() {
    let board = board();
    for (width, height) in [(1, 1), (20, 3), (80, 5), (80, 24), (400, 300)] {
        assert_eq!(screen(&board, width, height).len(), usize::from(height));
    }
    assert!(screen(&board, 80, 24)[3].starts_with("etl 800"));
}
