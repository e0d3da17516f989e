//! Merged reads: what they save, that none is stale, and that none crosses from one role to another.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread::{self, sleep},
    time::Duration,
};

use testkit::{Dialect, Load, Login, Reply, Request, figures::Figure};

use crate::shop::{POINT, Shop, flood, prepared};

const RULE: &str = "[[rules]]\nname = 'hot'\ncoalesce = true";
const UNAUTHORIZED: i32 = 0x2100;

/// A thousand callers on ten connections, directly and through the proxy in turn.
pub fn hot_key(shop: &Shop) -> Vec<Figure> {
    let proxy = shop.proxy(RULE);
    let mut answered = [0.0; 2];
    let mut errors = 0;
    let mut all_merged = 0;
    for _ in 0..3 {
        for (address, answered) in [shop.address, proxy.listen].into_iter().zip(&mut answered) {
            let clients: Vec<_> = (0..10).map(|_| prepared(address, "web", POINT)).collect();
            let loads: Vec<_> =
                clients.into_iter().map(|(client, request)| Load::closed(client, request, 100)).collect();
            sleep(Duration::from_secs(3));
            *answered += loads.iter().map(Load::results).sum::<u64>() as f64;
            for report in loads.into_iter().map(Load::stop) {
                errors += report.errors.count;
                all_merged += if address == proxy.listen { report.results } else { 0 };
            }
        }
    }
    let executed = proxy.metrics().get("node_requests_total", &[]).unwrap();
    vec![
        Figure::at_least("answers for each read that the node executed", all_merged as f64 / executed, 20.0),
        Figure::at_least("callers' throughput, over direct", answered[1] / answered[0], 1.0),
        Figure::at_most("errors", errors as f64, 0.0),
    ]
}

/// One client counts up. Each read, on connections of every dialect, must see what was acknowledged before it was sent.
pub fn fresh_reads(shop: &Shop) -> Vec<Figure> {
    const READS: u64 = 1_000_000;
    const AT_ONCE: i16 = 50;
    let proxy = shop.proxy(RULE);
    let read = Request::query("SELECT n FROM shop.counts WHERE k = 1");
    let count_of = |reply: &Reply| u64::from_be_bytes(reply.rows().column("n")[0][..].try_into().unwrap());
    let (mut writer, add) = prepared(proxy.listen, "web", "UPDATE shop.counts SET n = n + 1 WHERE k = 1");
    writer.ask(&add).expect_result();
    let acknowledged = AtomicU64::new(1);
    let [reads, stale] = [0; 2].map(AtomicU64::new);
    thread::scope(|scope| {
        for dialect in [
            Dialect::V3,
            Dialect::V4,
            Dialect::V4.lz4(),
            Dialect::V4.snappy(),
            Dialect::V5,
            Dialect::V5.lz4(),
        ] {
            let mut client = Login::user("web").dialect(dialect).connect(proxy.listen);
            let (read, acknowledged, reads, stale) = (&read, &acknowledged, &reads, &stale);
            scope.spawn(move || {
                while reads.load(SeqCst) < READS {
                    let least = acknowledged.load(SeqCst);
                    client.send(0..AT_ONCE, read);
                    let replies = client.receive_many(AT_ONCE as usize);
                    stale.fetch_add(
                        replies.iter().filter(|reply| count_of(reply) < least).count() as u64,
                        SeqCst,
                    );
                    reads.fetch_add(AT_ONCE as u64, SeqCst);
                }
            });
        }
        while reads.load(SeqCst) < READS {
            writer.ask(&add).expect_result();
            acknowledged.fetch_add(1, SeqCst);
        }
    });
    let merged = proxy.metrics().get("decisions_total", &[("outcome", "merged")]).unwrap();
    vec![
        Figure::at_most("reads with an old value", stale.into_inner() as f64, 0.0),
        Figure::note("reads", reads.into_inner() as f64),
        Figure::at_least("of which merged", merged, READS as f64 / 2.0),
        Figure::note("writes meanwhile", acknowledged.into_inner() as f64),
    ]
}

/// Both roles are one tenant, so that only the role keeps their reads apart.
pub fn permissions(shop: &Shop) -> Vec<Figure> {
    let proxy = shop.proxy(&format!("identify_by = 'address'\n{RULE}"));
    let (mut stranger, read) = prepared(proxy.listen, "stranger", POINT);
    let allowed = flood(proxy.listen, "web", POINT, 100);
    let mut refused = 0;
    for _ in 0..1000 {
        stranger.send(0..20, &read);
        let replies = stranger.receive_many(20);
        refused += replies
            .iter()
            .filter(|reply| !reply.is_result() && reply.error(UNAUTHORIZED).contains("stranger"))
            .count();
    }
    vec![
        Figure::at_least("of 20,000 reads without permission, refused", refused as f64, 20_000.0),
        Figure::at_most("errors of the role with permission", allowed.stop().errors.count as f64, 0.0),
    ]
}
