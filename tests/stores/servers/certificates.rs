use std::fs;

use tempfile::{TempDir, tempdir};
use tokio::process::Command;
use tower_coalesce::store::Tls;

use crate::support::prints;

/// `NAME.pem` and `NAME.key` for two authorities, `ca` and `stranger`, and for those whom `ca`
/// signed: `server`, which is `localhost` and not `127.0.0.1`; `client`; and `nameless`.
///
/// `openssl` makes them, since a crate that did would be built for every example.
pub struct Certificates(TempDir);

impl Certificates {
    pub async fn new() -> Self {
        let folder = tempdir().unwrap();
        let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        for (name, flags) in [
            ("ca", "-subj /CN=ca".to_owned()),
            ("stranger", "-subj /CN=stranger".to_owned()),
            // Not the usual hash, on which channel binding depends.
            (
                "server",
                format!("-subj /O=server -sha384 -addext subjectAltName=DNS:localhost {leaf}"),
            ),
            ("client", format!("-subj /CN=client {leaf}")),
            ("nameless", format!("-subj /O=nameless {leaf}")),
        ] {
            let line = format!(
                "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 \
                 -keyout {name}.key -out {name}.pem {flags}"
            );
            prints(Command::new("openssl").args(line.split(' ')).current_dir(&folder)).await;
        }
        Self(folder)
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
