use std::fs;

use tempfile::{TempDir, tempdir};
use tokio::process::Command;
use tower_coalesce::store::Tls;

use super::prints;

/// A directory with `NAME.pem` and `NAME.key` for each test certificate.
///
/// `ca` and `stranger` are certificate authorities. `ca` has signed `server`, `client` and
/// `nameless`. `server` is valid for `localhost`, but not for `127.0.0.1`.
///
/// The `openssl` program generates them, because a dev-dependency would be built for every example.
pub struct Certificates(TempDir);

const EC_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const LEAF: &str = "-addext basicConstraints=CA:FALSE";
const LOCALHOST: &str = "-subj /O=server -addext subjectAltName=DNS:localhost";

impl Certificates {
    pub async fn new() -> Self {
        let files = Self(tempdir().unwrap());
        let leaf = format!("-CA ca.pem -CAkey ca.key {LEAF}");
        for (name, flags) in [
            ("ca", "-subj /CN=ca".to_owned()),
            ("stranger", "-subj /CN=stranger".to_owned()),
            // Uses an unusual hash, because channel binding depends on the certificate's hash.
            ("server", format!("{LOCALHOST} -sha384 {leaf}")),
            ("client", format!("-subj /CN=client {leaf}")),
            ("nameless", format!("-subj /O=nameless {leaf}")),
        ] {
            files.add(name, &format!("{EC_KEY} {flags}")).await;
        }
        files
    }

    /// Adds the authority `rsa`, and for each hash a `localhost` certificate named after the hash.
    pub async fn add_rsa_pss(&self, hashes: &[&str]) {
        self.add("rsa", "-newkey rsa:2048 -subj /CN=rsa").await;
        let signer = "-CA rsa.pem -CAkey rsa.key -sigopt rsa_padding_mode:pss \
                      -sigopt rsa_pss_saltlen:digest";
        for hash in hashes {
            self.add(hash, &format!("{EC_KEY} {LOCALHOST} {LEAF} {signer} -{hash}")).await;
        }
    }

    /// Adds a certificate without extensions, which `ca` signs.
    pub async fn add_version_1(&self, name: &str, user: &str) {
        // OpenSSL 3.2 and later make a version 1 certificate only with this flag.
        let flag = if self.openssl("version").await.contains("SSL 3.0.") { "" } else { "-x509v1" };
        let signer = "-CA ca.pem -CAkey ca.key -config /dev/null";
        self.add(name, &format!("{EC_KEY} -subj /CN={user} {signer} {flag}")).await;
        assert!(self.openssl(&format!("x509 -text -in {name}.pem")).await.contains("Version: 1"));
    }

    /// Adds a certificate that is signed with its own key. `flags` may choose another type of key.
    pub async fn add_self_signed(&self, name: &str, flags: &str) {
        let key = if flags.contains("-newkey") { "" } else { EC_KEY };
        self.add(name, &format!("{key} {flags}")).await;
    }

    /// Copies a self-signed certificate. The copy expires within a second.
    pub async fn expire(&self, name: &str, copy: &str) {
        self.openssl(&format!("x509 -in {name}.pem -key {name}.key -days 0 -out {copy}.pem")).await;
    }

    async fn add(&self, name: &str, flags: &str) {
        let files = format!("-keyout {name}.key -out {name}.pem");
        self.openssl(&format!("req -x509 -nodes -days 2 {files} {flags}")).await;
    }

    async fn openssl(&self, line: &str) -> String {
        prints(Command::new("openssl").args(line.split_whitespace()).current_dir(&self.0)).await
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    pub fn trusting(&self, authority: &str) -> Tls {
        Tls::new().root_pem(&self.read(&format!("{authority}.pem"))).unwrap()
    }

    /// Trusts `ca`, and presents `name`.
    pub fn presenting(&self, name: &str) -> Tls {
        let [cert, key] = ["pem", "key"].map(|kind| self.read(&format!("{name}.{kind}")));
        self.trusting("ca").identity_pem(&cert, &key).unwrap()
    }
}
