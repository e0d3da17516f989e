//! Settings from environment variables.

use std::fs;

use crate::support::*;

#[test]
fn one_file_serves_many_machines() {
    let folder = tempfile::tempdir().unwrap();
    let text = "listen = '${POD_IP}:${PORT:-9043}'\nthreads = '${CORES}'\n[cassandra]\nnodes = '${NODES}'\n\
                topology = 'gateway'\ndiscover = '${DISCOVER}'";
    fs::write(folder.path().join("p.toml"), text).unwrap();
    let variables = [("POD_IP", "10.0.0.7"), ("CORES", "3"), ("NODES", "a, b:1"), ("DISCOVER", "False")];
    let check = |variables: &[(&str, &str)]| {
        run(binary()
            .args(["check", "-c", "p.toml"])
            .env_clear()
            .envs(variables.iter().copied())
            .current_dir(&folder))
    };
    let printed = check(&variables).1;
    for line in
        ["listen = \"10.0.0.7:9043\"", "threads = 3", "nodes = [\"a:9042\", \"b:1\"]", "discover = false"]
    {
        assert!(printed.contains(line), "no {line} in {printed}");
    }
    let (code, _, stderr) = check(&variables[1..]);
    assert!(
        code == 2 && stderr.contains("p.toml:1: listen: the environment variable POD_IP is not set"),
        "{stderr}"
    );
}
