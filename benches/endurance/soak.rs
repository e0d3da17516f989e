//! Half an hour of clients that come and go in every way, with reloads, temporary limits and a node that hangs up.

use std::{
    env,
    io::Write,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use testkit::{
    Dialect, Login, Request,
    fast::{HANG_UP, LARGE_ANSWER},
    figures::Figure,
};

use crate::rig::{Rig, settings};

const WARM_UP: Duration = Duration::from_secs(120);

const TENANTS: u8 = 100;

/// A node remembers the costs of about 32,768 statements, which the churn alone takes a quarter of an hour to reach.
const STATEMENTS_OF_EACH: u32 = 1000;

/// Caches are bounded and not small, so they are full before memory is first measured.
fn fill_caches(rig: &Rig) {
    let mut clients: Vec<_> = (0..TENANTS).map(|number| rig.client(&format!("tenant{number}"))).collect();
    for table in 0..STATEMENTS_OF_EACH {
        let request = Request::query(&format!("SELECT v FROM app.t{table} WHERE k = 1"));
        clients.iter_mut().for_each(|client| _ = client.ask(&request).expect_result());
    }
}

/// One connection's life. Gives the answers that it read.
fn visit(rig: &Rig, rng: &mut Rng) -> usize {
    if rng.u8(..20) == 0 {
        _ = Login::user("").dial(rig.proxy.listen).unwrap().sender.socket.write_all(&[4, 0, rng.u8(..)]);
        return 0;
    }
    let dialect =
        rng.choice([Dialect::V3, Dialect::V4, Dialect::V4.lz4(), Dialect::V5, Dialect::V5.lz4()]).unwrap();
    let mut client = rig.try_client(&format!("tenant{}", rng.u8(..TENANTS)), dialect).unwrap();
    let id = client.prepare(&format!("SELECT v{} FROM app.data WHERE k = ? AND v = ?", rng.u8(..10)));
    let mut answered = 0;
    for _ in 0..rng.u8(1..6) {
        let (count, request) = match rng.u8(..40) {
            0 => (1, Request::write_of(rng.usize(100..1_000_000), dialect)),
            1 => (2, Request::query(LARGE_ANSWER)),
            2 => (1, Request::query(HANG_UP)),
            3..8 => (5, Request::batch(20)),
            8..16 => (20, Request::query(&format!("SELECT v FROM app.t{} WHERE k = 1", rng.u32(..)))),
            _ => (rng.i16(1..100), Request::execute(&id).with_values(&[&rng.u32(..).to_be_bytes(), b""])),
        };
        if client.sender.try_send(0..count, &request).is_err() || rng.u8(..10) == 0 {
            break;
        }
        answered += client.receiver.by_ref().take(count as usize).count();
    }
    rng.bool().then(|| client.reset());
    answered
}

/// Gives how many connections, answers and reloads there were.
fn churn(rig: &Rig, time: Duration) -> [usize; 3] {
    let (began, mut rng) = (Instant::now(), Rng::with_seed(time.as_secs()));
    let visits = |mut rng: Rng| {
        let next = || {
            thread::sleep(Duration::from_millis(100));
            (began.elapsed() < time).then(|| visit(rig, &mut rng))
        };
        std::iter::from_fn(next).fold((0, 0), |(visits, all), answers| (visits + 1, all + answers))
    };
    thread::scope(|scope| {
        let clients: Vec<_> =
            (0..8).map(|_| rng.fork()).map(|rng| scope.spawn(move || visits(rng))).collect();
        let mut reloads = 0;
        while began.elapsed() < time {
            let on_limit = rng.choice(["backpressure", "queue", "reject"]).unwrap();
            let (rate, in_flight) = (rng.u16(200..2000), rng.u8(1..50));
            let limits = format!(
                "rate = '{rate}/s'\nmax_in_flight = {in_flight}\nmax_queue = 40\non_limit = '{on_limit}'"
            );
            rig.proxy.reload(
                &settings(&format!("[defaults]\n{limits}")).replace("'good'", "'good'\nrate = 'unlimited'"),
            );
            rig.proxy.command(&[
                "limit",
                "--tenant",
                &format!("tenant{}", rng.u8(..TENANTS)),
                "--deny",
                "--for",
                "3s",
            ]);
            _ = (rig.proxy.metrics(), rig.proxy.json(&["top"]), rig.proxy.json(&["status"]));
            reloads += 1;
            thread::sleep(Duration::from_secs(5));
        }
        let counts = clients.into_iter().map(|client| client.join().unwrap());
        counts
            .fold([0, 0, reloads], |[visits, answers, _], more| [visits + more.0, answers + more.1, reloads])
    })
}

/// Resident MiB and descriptors, once every gauge is at zero and the samples have gone.
fn at_rest(rig: &Rig) -> (f64, f64) {
    rig.proxy.await_idle();
    thread::sleep(Duration::from_secs(15));
    rig.proxy.await_metric("temporary_limits", &[], 0);
    let least = |read: &dyn Fn() -> f64| {
        let readings = (0..5).map(|_| (thread::sleep(Duration::from_millis(130)), read()).1);
        readings.fold(f64::MAX, f64::min)
    };
    (least(&|| rig.proxy.resident_bytes() as f64 / f64::from(1 << 20)), least(&|| rig.descriptors()))
}

pub fn run() -> Vec<Figure> {
    let (rig, minutes) = (Rig::start(), env::var("SOAK_MINUTES").map_or(30, |text| text.parse().unwrap()));
    fill_caches(&rig);
    churn(&rig, WARM_UP);
    let before = at_rest(&rig);
    let mut figures = rig.beside_a_good_tenant(|| {
        let counts = churn(&rig, Duration::from_secs(minutes * 60));
        ["connections", "answers", "reloads"]
            .iter()
            .zip(counts)
            .map(|(what, count)| Figure::note(what, count as f64))
            .collect()
    });
    let after = at_rest(&rig);
    figures.extend([
        Figure::note("resident at rest before, MiB", before.0),
        Figure::at_most("after", after.0, (before.0 * 1.1).ceil()),
        Figure::within("descriptors at rest after", after.1, before.1, before.1),
    ]);
    figures
}
