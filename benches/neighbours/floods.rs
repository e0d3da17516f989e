//! Each kind of flood, with its targets.

use testkit::{
    load::Pulse,
    rig::{
        dataset::Work,
        experiment::{Noise, POINT_FLOOD},
        row::{Layout, ON_AND_OFF, ONE_PROXY, POINTS, Row},
    },
};

const SCANS: Noise = Noise { work: Work::Scans, connections: 4, in_flight: 16, pulse: None };
const BATCHES: Noise = Noise { work: Work::Batches, connections: 4, in_flight: 64, pulse: Some(ON_AND_OFF) };

pub const RING_SIZE: usize = 3;
const RING: Layout =
    Layout { topology: "colocated", nodes: RING_SIZE, proxies: RING_SIZE, flooded: 0..RING_SIZE };

/// What so many nodes are warmed with.
pub fn warm_up(nodes: usize) -> &'static [Noise] {
    if nodes == RING_SIZE { &[POINT_FLOOD, SCANS] } else { &[POINT_FLOOD, SCANS, BATCHES] }
}

pub static ALL: [Row; 7] = [
    POINTS,
    Row {
        name: "steady",
        title: "Point reads, 16 x 1,024, steady",
        noise: POINT_FLOOD,
        layout: ONE_PROXY,
        times_lower: 25.0,
        percent_kept: 80.0,
        fixed_windows: POINTS.fixed_windows,
    },
    Row {
        name: "scans",
        title: "64 table scans every 4 s",
        noise: Noise { pulse: Some(Pulse::burst_every(ON_AND_OFF.period)), ..SCANS },
        layout: ONE_PROXY,
        times_lower: 30.0,
        percent_kept: 80.0,
        fixed_windows: &[],
    },
    Row {
        name: "sidecars",
        title: "Point reads, on and off, through 16 sidecars",
        noise: POINTS.noise,
        layout: Layout { topology: "sidecar", nodes: 1, proxies: 17, flooded: 1..17 },
        times_lower: 10.0,
        percent_kept: 70.0,
        fixed_windows: &[12, 25, 50],
    },
    Row {
        name: "batches",
        title: "256 batches of 100 writes, on and off",
        noise: BATCHES,
        layout: ONE_PROXY,
        times_lower: 10.0,
        percent_kept: 80.0,
        fixed_windows: &[8, 20, 50],
    },
    Row {
        name: "ring-points",
        title: "Ring: 4,096 point reads through each node",
        noise: Noise { connections: 4 * RING_SIZE, ..POINT_FLOOD },
        layout: RING,
        times_lower: 10.0,
        percent_kept: 70.0,
        fixed_windows: &[50, 200, 800],
    },
    Row {
        name: "ring-scans",
        title: "Ring: 64 scans through another coordinator",
        noise: SCANS,
        layout: Layout { flooded: 1..2, ..RING },
        times_lower: 10.0,
        percent_kept: 70.0,
        fixed_windows: &[],
    },
];
