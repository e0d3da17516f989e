use super::*;

const HOUR: u64 = 500_000;

fn count(hour: u64, tenant: &str, from: u64, total: u64) -> (Key, Count) {
    (Key { hour, tenant: tenant.into(), run: 7 }, Count { from, total })
}

#[test]
fn version_1_reads_as_it_was_written() {
    let text = "cql-throttle spool 1\n58381284 [500000,\"etl\",7,2,9]\n";
    let (key, expected) = count(HOUR, "etl", 2, 9);
    assert_eq!([HEADING, &line(&key, &expected)].concat(), text);
    assert_eq!(format::parse(text.as_bytes()), Some(([(key, expected)].into(), 0)));
}

#[test]
fn a_file_cut_anywhere_keeps_its_whole_lines() {
    let lines =
        ["a", "b\n\"é"].map(|tenant| count(HOUR, tenant, 0, 1234)).map(|(key, count)| line(&key, &count));
    let text = [HEADING, &lines[0], &lines[1]].concat();
    for len in HEADING.len()..=text.len() {
        let whole =
            usize::from(len + 1 >= HEADING.len() + lines[0].len()) + usize::from(len + 1 >= text.len());
        let (counts, _) = format::parse(&text.as_bytes()[..len]).unwrap();
        assert!(counts.len() == whole && counts.values().all(|count| count.total == 1234), "{len}");
    }
    assert_eq!(
        format::parse(text.replacen("1234", "1235", 1).as_bytes())
            .map(|(counts, damaged)| (counts.len(), damaged)),
        Some((1, 1))
    );
}

#[test]
fn a_full_spool_merges_then_drops_the_oldest_and_counts_them() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = Spool::new(folder.path(), 1, 1024);
    let on_disk = |spool: &Spool| {
        assert!(spool.size <= 1024 && spool.size == fs::metadata(&spool.path).unwrap().len());
        read(&spool.path).unwrap().0
    };
    (0..500).for_each(|step| spool.add(vec![count(HOUR - 1, "a", step, step + 1)], HOUR).unwrap());
    assert_eq!((on_disk(&spool), spool.dropped), ([count(HOUR - 1, "a", 0, 500)].into(), 0));

    (0..100).for_each(|tenant| spool.add(vec![count(HOUR, &format!("t{tenant:03}"), 0, 10)], HOUR).unwrap());
    let kept = on_disk(&spool);
    assert!(kept.len() > 20 && kept.keys().all(|key| key.hour == HOUR));
    assert_eq!(spool.dropped + 10 * kept.len() as u64, 1500);

    spool.add(Vec::new(), HOUR + REPLAY_HOURS).unwrap();
    assert_eq!((spool.dropped, spool.size, fs::read_dir(&folder).unwrap().count()), (1500, 0, 0));
}

#[test]
fn only_the_files_of_runs_that_have_ended_are_taken_over() {
    let folder = tempfile::tempdir().unwrap();
    let [mut first, mut second] = [1, 2].map(|run| Spool::new(folder.path(), run, 1024));
    first.add(vec![count(HOUR, "a", 0, 5)], HOUR).unwrap();
    second.adopt(HOUR).unwrap();
    assert!(second.counts.is_empty());

    drop(first);
    let newer = folder.path().join("3.spool");
    fs::write(&newer, "cql-throttle spool 2\n").unwrap();
    assert!(second.adopt(HOUR).unwrap_err().to_string().contains("not a spool that this version can read"));
    assert_eq!(read(&second.path).unwrap().0, [count(HOUR, "a", 0, 5)].into());
    assert!(newer.exists() && files(folder.path()).unwrap().len() == 2);
}
