//! Counts this process's open files and connections, as Linux reports them.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

/// What a set-up's clients connect to.
#[derive(Clone)]
pub enum Endpoints {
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
        // The table can list a socket twice if it changes while it is read.
        let sockets = table.lines().skip(1).filter_map(|line| {
            let mut columns = line.split_whitespace();
            let port = u16::from_str_radix(columns.nth(2)?.split_once(':')?.1, 16).ok()?;
            let inode = ports.contains(&port).then(|| columns.nth(6))??;
            targets.get(&PathBuf::from(format!("socket:[{inode}]")))
        });
        sockets.collect::<HashSet<_>>().len()
    }
}
