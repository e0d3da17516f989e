//! Well-formed inputs for each check, from which the fuzzer and the tests start.

fn short(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn ints(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

fn table(mode: u8, name: &str, address: &str, port: &str) -> Vec<u8> {
    let columns = [("peer", 0x10), (address, 0x10), (port, 0x09), ("host_id", 0x0C), ("data_center", 0x0D)];
    let specs = columns.map(|(name, ty)| [short(name.as_bytes()), vec![0, ty]].concat()).concat();
    let row = |n| [&[10, 0, 0, n][..], &[10, 0, 1, n], &ints(&[9042]), &[n; 16], b"dc1"].map(long).concat();
    [vec![mode], ints(&[1, 5]), short(b"system"), short(name.as_bytes()), specs, ints(&[2]), row(2), row(3)]
        .concat()
}

pub fn of(check: &str) -> Vec<Vec<u8>> {
    let envelope = |body: &[u8]| [&[4, 0, 0, 2, 7][..], &long(body)].concat();
    let values = [vec![0, 2], long(b"key!"), long(b"value")].concat();
    match check {
        "envelopes" => vec![
            [vec![3], envelope(b"one"), envelope(b""), envelope(&[7; 300])].concat(),
            [&[200, 4, 0, 0, 1, 7, 0, 2, 0, 0][..], &[1; 500]].concat(),
            [&[255][..], &envelope(&[1; 66_000]), &envelope(b"after")].concat(),
        ],
        "segments" => {
            let (one, packed) = (envelope(&[7; 200]), lz4_flex::compress(&envelope(&[7; 200])));
            vec![
                [vec![0, 5], ints(&[1]), short(&one.repeat(2))].concat(),
                [vec![0, 9], ints(&[0]), short(&one[..50]), ints(&[0]), short(&one[50..])].concat(),
                [vec![1, 2], ints(&[1 << 17 | 209]), short(&packed), ints(&[1 << 17]), short(&one)].concat(),
            ]
        }
        "decompression" => {
            let plain = b"to be or not to be, ".repeat(20);
            vec![[ints(&[400]), lz4_flex::compress(&plain)].concat(), snap::raw::Encoder::new().compress_vec(&plain).unwrap()]
        }
        "bodies" => vec![
            [vec![1, 0], long(b"SELECT 1"), vec![0, 1, 3], values.clone()].concat(),
            [vec![2, 4, 0, 1], short(b"k"), long(b"v"), short(b"id"), short(b"id"), vec![0, 1], ints(&[0x81]), values.clone(), short(b"app")].concat(),
            [vec![1, 0, 0, 0, 1, 1], short(b"id"), values, vec![0, 1, 0]].concat(),
            [vec![1, 0, 0, 1], short(b"COMPRESSION"), short(b"lz4")].concat(),
            [vec![1, 0, 0, 1], short(b"PROTOCOL_VERSIONS"), vec![0, 1], short(b"4/v4")].concat(),
            [vec![1, 0], long(b"\0user\0password")].concat(),
            [vec![1, 0], short(b"STATUS_CHANGE"), short(b"UP"), vec![4, 10, 0, 0, 1], ints(&[9042])].concat(),
            [vec![1, 8, 0, 1], short(b"Request breached a limit, and triggered backpressure")].concat(),
            [vec![1, 0], ints(&[1, 1, 1]), vec![0, 0], short(b"app"), short(b"t"), short(b"k"), vec![0, 0x21, 0, 9, 0, 0x20, 0, 9]].concat(),
        ],
        "rows" => (0..3)
            .flat_map(|mode| [table(mode, "local", "rpc_address", "rpc_port"), table(mode, "peers_v2", "native_address", "native_port")])
            .collect(),
        "cql" => [
            "SELECT \"a\"\"b\", count(*) FROM ks.t WHERE token(k) > -1.5e3 AND c IN (1, 'it''s', $$x$$) ALLOW FILTERING;",
            "BEGIN UNLOGGED BATCH INSERT INTO t (k) VALUES (?) IF NOT EXISTS; -- why\n DELETE FROM u WHERE k = :k APPLY BATCH",
            "SELECT JSON peer, rpc_address AS a FROM system.peers // all",
            "UPDATE t USING TTL 5 SET m['a'] = 0xff, d = 1h30m WHERE k = 123e4567-e89b-12d3-a456-426614174000",
            "CREATE MATERIALIZED VIEW IF NOT EXISTS ks.v AS SELECT * FROM t",
            "ALTER ROLE r WITH PASSWORD = 'secret'",
            "USE \"App\"",
        ]
        .map(Into::into)
        .into(),
        "spool" => vec![b"[490000,\"etl\",7,0,12]\n[490000,\"etl\",7,12,30]\n[1,\"\\u00e9\",18446744073709551615,5,2]".into()],
        other => unreachable!("{other} has no examples"),
    }
}
