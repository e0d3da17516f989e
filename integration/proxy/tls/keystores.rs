//! Keys and certificates as `keytool` and `openssl` make them when no option says otherwise.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    sync::Arc,
};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tempfile::TempDir;

use super::await_said;
use crate::support::*;

/// A folder with the file `password`, in which the commands have run.
fn made_by(commands: &str) -> Arc<TempDir> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("password"), "changeit\n").unwrap();
    shell(&folder, commands);
    folder.into()
}

fn shell(folder: &TempDir, commands: &str) {
    let (code, stdout, stderr) = run(Command::new("sh").args(["-ec", commands]).current_dir(folder));
    assert_eq!(code, 0, "{stdout}{stderr}");
}

/// `keys` and `trust` serve both ends of a connection with mutual TLS: one proxy dials, and another accepts.
fn assert_work_on_both_sides(folder: &Arc<TempDir>, keys: &str, trust: &str) {
    let node = Node::start();
    let settings = format!("identify_by = 'certificate'\n[tls]\n{keys}\nclient_{trust}");
    let copy = made_by(&format!("cp -R {}/* .", folder.path().display()));
    let accepts = Proxy::in_folder(copy, &[node.address()], &settings, &[]);
    let settings = format!("[cassandra.tls]\nverify = 'ca'\n{keys}\n{trust}");
    let dials = Proxy::in_folder(Arc::clone(folder), &[accepts.listen], &settings, &[]);
    dials.client("app").read();
    accepts.await_decisions("node1", "admitted", "none", 1);
}

#[track_caller]
fn assert_check_says(folder: &TempDir, tls: &str, says: &str) {
    let file = folder.path().join("checked.toml");
    fs::write(&file, format!("cassandra.nodes = 'db'\n[tls]\n{tls}")).unwrap();
    let mut check = binary();
    check.args(["check", "--config"]).arg(file).envs([("RIGHT", "changeit"), ("WRONG", "hunter22")]);
    let (code, stdout, stderr) = run(&mut check);
    assert_eq!(code, if says.is_empty() { 0 } else { 2 }, "{tls}: {stderr}");
    assert!(stderr.contains(says), "{tls}: {stderr}");
    assert!(["changeit", "hunter22"].iter().all(|secret| !(stdout.clone() + &stderr).contains(secret)));
}

fn keystore(name: &str) -> String {
    format!("keystore = '{name}'\nkeystore_password_file = 'password'\n")
}

fn truststore(name: &str) -> String {
    format!("truststore = '{name}'\ntruststore_password_file = 'password'\n")
}

#[test]
fn keytool_s_stores_work_on_both_sides_and_a_wrong_password_or_alias_is_named() {
    // `kind` is empty for keytool's default, which is PKCS#12.
    for kind in ["", "-storetype JKS"] {
        let folder = made_by(&format!(
            "tool() {{ keytool -J-XX:TieredStopAtLevel=1 -noprompt -storepass changeit {kind} \"$@\"; }}
            tool -genkeypair -keyalg RSA -alias Node1 -dname CN=node1 -keystore keys -keypass changeit
            tool -exportcert -alias node1 -keystore keys -file node1.cer
            tool -importcert -alias node1 -keystore trust -file node1.cer
            cp keys two
            tool -genkeypair -keyalg EC -alias other -dname CN=node1 -keystore two -keypass hunter22
            echo hunter22 >key.password
            head -c 900 keys >cut"
        ));
        assert_work_on_both_sides(&folder, &keystore("keys"), &truststore("trust"));
        let other = keystore("two") + "keystore_alias = 'OTHER'\n";
        assert_work_on_both_sides(
            &folder,
            &(other.clone() + "key_password_file = 'key.password'"),
            &truststore("two"),
        );

        let says = |tls: &str, says| assert_check_says(&folder, tls, says);
        says("keystore = 'keys'\nkeystore_password_env = 'RIGHT'", "");
        says("keystore = 'keys'\nkeystore_password_env = 'WRONG'", "/keys: the password is wrong");
        says("keystore = 'keys'\nkeystore_password_env = 'hunter22'", "is not set");
        says("keystore = 'keys'\nkeystore_password = 'changeit'", "no password goes in this file");
        says("keystore = 'keys'", "add keystore_password_file or keystore_password_env");
        says(&keystore("trust"), "/trust: it holds no private key");
        says(&keystore("cut"), "/cut: ");
        says(&keystore("two"), "several keys; set keystore_alias to one of [\"node1\", \"other\"]");
        says(&(keystore("two") + "keystore_alias = 'node2'"), "no key with the alias \"node2\"");
        let trust = "client_truststore = 'trust'\ntruststore_password_env = 'WRONG'";
        says(&(keystore("keys") + trust), "/trust: the password is wrong");
        says("cert_file = 'keys'\nkey_file = 'keys'", "a PKCS#12 or JKS file goes in keystore");
        // keytool gives a key a password of its own only in JKS.
        if !kind.is_empty() {
            says(&other, "the key \"other\" has another password");
        }
    }
}

/// `own.pem` is self-signed and calls itself an authority. `node.pem` is of X.509 version 1 before OpenSSL 3.2.
const OPENSSL: &str = "
    openssl req -x509 -newkey rsa -subj /CN=node1 -keyout own.key -out own.pem -passout file:password
    openssl req -x509 -newkey rsa -subj /CN=ca -keyout ca.key -out ca.pem -nodes
    openssl req -newkey rsa -subj /CN=node1 -keyout node.key -out node.csr -nodes
    openssl x509 -req -in node.csr -CA ca.pem -CAkey ca.key -out node.pem
    export_as() { openssl pkcs12 -export -passout file:password -out \"$@\"; }
";

#[test]
fn openssl_s_files_work_on_both_sides_and_a_wrong_password_is_named() {
    let folder = made_by(&format!(
        "{OPENSSL}
        export_as node.p12 -in node.pem -inkey node.key -certfile ca.pem
        export_as legacy.p12 -in node.pem -inkey node.key -legacy
        export_as ca.p12 -in ca.pem -nokeys
        openssl pkcs8 -topk8 -in node.key -out aes.key -passout file:password
        openssl rsa -traditional -aes256 -in node.key -out old.key -passout file:password"
    ));
    let pem = |cert: &str, key: &str| format!("cert_file = '{cert}'\nkey_file = '{key}'\n");
    let password = "key_password_file = 'password'";
    assert_work_on_both_sides(&folder, &(pem("own.pem", "own.key") + password), "ca_file = 'own.pem'");
    assert_work_on_both_sides(&folder, &(pem("node.pem", "aes.key") + password), "ca_file = 'ca.pem'");
    assert_work_on_both_sides(&folder, &keystore("node.p12"), &truststore("ca.p12"));
    assert_work_on_both_sides(&folder, &keystore("legacy.p12"), &truststore("ca.p12"));

    let says = |tls: &str, says| assert_check_says(&folder, tls, says);
    says(&pem("own.pem", "own.key"), "own.key: it is encrypted; add key_password_file");
    says(&(pem("own.pem", "own.key") + "key_password_env = 'WRONG'"), "own.key: the password is wrong");
    says(&(pem("node.pem", "old.key") + password), "convert it with `openssl pkcs8 -topk8`");
    says(&pem("node.pem", "ca.key"), "ca.key does not go with");
    says(&keystore("node.pem"), "cannot be read as PKCS#12 or JKS");
}

#[test]
fn a_certificate_outside_the_web_s_rules_still_needs_its_issuer_its_dates_and_its_key() {
    let folder = made_by(&format!(
        "{OPENSSL}
        openssl req -x509 -newkey rsa -subj /CN=ca -keyout false.key -out false.pem -nodes
        openssl x509 -req -in node.csr -CA false.pem -CAkey false.key -out forged.pem
        openssl x509 -req -in node.csr -CA ca.pem -CAkey ca.key -out expired.pem -days 0"
    ));
    let authority = Authority::new("proxy's");
    authority.write(folder.path(), "proxy", &["proxy", "proxy"]);
    let node = Node::start();
    let settings = format!("{}client_ca_file = 'ca.pem'", super::SERVER);
    let proxy = Proxy::in_folder(Arc::clone(&folder), &[node.address()], &settings, &[]);

    let is_served = |version: &'static SupportedProtocolVersion, cert: &str, key: &str| {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
        #[allow(deprecated, reason = "the proxy has the same")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
        let key = PrivateKeyDer::from_pem_file(folder.path().join(key)).unwrap();
        let own = CertifiedKey::new(
            vec![CertificateDer::from_pem_file(folder.path().join(cert)).unwrap()],
            builder.crypto_provider().key_provider.load_private_key(key).unwrap(),
        );
        let config = builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
        let connection = ClientConnection::new(config.into(), "proxy".try_into().unwrap()).unwrap();
        let socket = TcpStream::connect(proxy.listen).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut stream = StreamOwned::new(connection, socket);
        let options = b"\x04\0\0\0\x05\0\0\0\0";
        stream.write_all(options).and_then(|()| stream.read_exact(&mut [0; 9])).is_ok()
    };
    for version in [&TLS12, &TLS13] {
        assert!(is_served(version, "node.pem", "node.key"));
        assert!(is_served(version, "ca.pem", "ca.key"));
        for (cert, key) in [
            ("node.pem", "false.key"),
            ("ca.pem", "false.key"),
            ("forged.pem", "node.key"),
            ("false.pem", "false.key"),
        ] {
            assert!(!is_served(version, cert, key), "{cert} with {key}");
        }
        await_eq("whether an expired one is served", false, || is_served(version, "expired.pem", "node.key"));
    }

    // Neither kind has a name that fits, so the default of `verify` refuses both.
    for stem in ["node", "ca"] {
        let copy = made_by(&format!("cp -R {}/* .", folder.path().display()));
        let settings = format!("tls = {{ cert_file = '{stem}.pem', key_file = '{stem}.key' }}");
        let accepts = Proxy::in_folder(copy, &[node.address()], &settings, &[]);
        let settings = "cassandra.tls.ca_file = 'ca.pem'";
        let dials = Proxy::in_folder(Arc::clone(&folder), &[accepts.listen], settings, &[]);
        await_said(&dials, &["node is down", "or verify = 'ca'"]);
    }
}

#[test]
fn a_keystore_and_its_password_rotate() {
    let (authority, node, folder) = (Authority::new("ca"), Node::start(), made_by(""));
    let issue = |password: &str| {
        let certificate = authority.write(folder.path(), "new", &["proxy", "proxy"]);
        let export = format!("openssl pkcs12 -export -in new.pem -inkey new.key -passout pass:{password}");
        shell(&folder, &format!("{export} -out draft; mv draft keys.p12"));
        certificate
    };
    let first = issue("changeit");
    let settings = format!("[tls]\n{}", keystore("keys.p12"));
    let proxy = Proxy::in_folder(Arc::clone(&folder), &[node.address()], &settings, &[]);
    let tunnel = Tunnel::for_client(proxy.listen, &authority, None);
    let shown = || {
        Login::user("app").connect(tunnel.address);
        tunnel.seen.lock().clone()
    };
    let mut open = Login::user("app").connect(tunnel.address);
    assert_eq!(shown(), first);

    let second = issue("changeit");
    await_eq("whether the second certificate is shown", true, || shown() == second);

    let third = issue("another");
    await_said(&proxy, &["reload failed", "keys.p12: the password is wrong"]);
    assert_eq!(shown(), second);
    fs::write(folder.path().join("password"), "another").unwrap();
    await_eq("whether the third certificate is shown", true, || shown() == third);
    open.read();
}
