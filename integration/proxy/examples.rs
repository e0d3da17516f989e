//! Every configuration in the manual and in `docker/` passes `check`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::support::*;

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn examples(path: &Path) -> Vec<String> {
    let text = || fs::read_to_string(path).unwrap();
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("toml") => vec![text()],
        Some("md") => {
            text().split("```toml").skip(1).map(|block| block.split("```").next().unwrap().into()).collect()
        }
        Some("yaml") => {
            let indented = |block: &str| {
                block
                    .lines()
                    .take_while(|line| line.is_empty() || line.starts_with("    "))
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            text().split(".toml: |\n").skip(1).map(indented).collect()
        }
        _ => vec![],
    }
}

#[test]
fn every_example_passes_check() {
    let (root, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let authority = Authority::new("ca");
    authority.write(folder.path(), "proxy", &["proxy"]);
    fs::create_dir(folder.path().join("secrets")).unwrap();
    let token = "0123456789abcdef".to_owned();
    for (name, text) in [
        ("ca.pem", &authority.pem()),
        ("admin.token", &token),
        ("secrets/admin.token", &token),
        ("store.password", &token),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let export =
        "pkcs12 -export -in proxy.pem -inkey proxy.key -passout file:store.password -out keystore.p12";
    assert_eq!(run(std::process::Command::new("openssl").args(export.split(' ')).current_dir(&folder)).0, 0);
    let pages = ["docs", "docker"].into_iter().flat_map(|name| files_in(&root.join(name)));
    let mut checked = 0;
    for page in pages.chain(["README.md", "proxy.toml"].map(|name| root.join(name))) {
        for text in examples(&page) {
            fs::write(folder.path().join("example.toml"), &text).unwrap();
            let mut check = binary();
            let command =
                if text.contains("[quota_server]") { &["quota-server", "--check"][..] } else { &["check"] };
            check.args(command).args(["--config", "example.toml"]).current_dir(&folder);
            let (code, _, stderr) = run(check.envs([("POD_IP", "10.0.0.7"), ("NODE_IP", "10.0.0.1")]));
            assert_eq!(code, 0, "{}: {stderr}\n{text}", page.display());
            checked += 1;
        }
    }
    assert!(checked >= 15, "only {checked} examples were found");
}
