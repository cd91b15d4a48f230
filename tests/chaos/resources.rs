//! Counts this process's open files and connections, as Linux reports them.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use tokio::net::{TcpListener, TcpSocket};

/// What a set-up's clients connect to.
#[derive(Clone)]
pub enum Endpoints {
    /// At 127.0.0.1.
    Ports(Vec<u16>),
    File(PathBuf),
}

impl Endpoints {
    /// Returns how many connections this process has open to these endpoints. Asking a proxy would
    /// also count the connections that servers make to each other.
    pub fn connections(&self) -> usize {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
        let ports = match self {
            Self::File(path) => return targets.filter(|target| target == path).count(),
            Self::Ports(ports) => ports,
        };
        let targets: HashSet<_> = targets.collect();
        let table = fs::read_to_string("/proc/self/net/tcp").unwrap();
        let loopback = u32::from_ne_bytes([127, 0, 0, 1]);
        let peers = Vec::from_iter(ports.iter().map(|port| format!("{loopback:08X}:{port:04X}")));
        // The table can list a socket twice if it changes while it is read.
        let sockets = table.lines().skip(1).filter_map(|line| {
            let mut columns = line.split_whitespace();
            let peer = columns.nth(2)?;
            let inode = peers.iter().any(|it| it == peer).then(|| columns.nth(6))??;
            targets.get(&PathBuf::from(format!("socket:[{inode}]")))
        });
        sockets.collect::<HashSet<_>>().len()
    }
}

/// The nodes of a Cluster connect from other addresses, at which an endpoint's port is free.
#[tokio::test]
async fn peer_that_has_an_endpoints_port_at_another_address_is_not_counted() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let peer = TcpSocket::new_v4().unwrap();
    peer.bind(([127, 0, 0, 99], address.port()).into()).unwrap();
    let _both_ends = tokio::try_join!(peer.connect(address), listener.accept()).unwrap();
    assert_eq!(Endpoints::Ports(vec![address.port()]).connections(), 1);
}
