//! Several processes on the same tenants. This one tells the others whom to call and sees every
//! value, so it needs no clock to know which call came after which.

use std::cell::RefCell;
use std::env;
use std::process::Stdio;

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tower::Layer;
use tower_coalesce::{CoalesceLayer, Sequences, store};

use super::{server_with, store_without_retries};
use crate::common::{Ledger, PATIENCE, Process, this_test};

/// Makes the test one of the clients. Holds the ports of PostgreSQL and of the parent.
const CLIENT: &str = "COALESCE_TEST_CLIENT";
const PROCESSES: usize = 3;
const CALLERS_PER_PROCESS: usize = 32;
const CALLS_PER_CALLER: usize = 60;
const TENANTS: u8 = 50;

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn three_share_fifty_tenants_without_a_deadlock() {
    if let Ok(ports) = env::var(CLIENT) {
        let (postgres, parent) = ports.split_once(' ').unwrap();
        return run_client(postgres.parse().unwrap(), parent.parse().unwrap()).await;
    }
    let server = server_with(TENANTS.into()).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let ports = format!("{} {}", server.port.number(), listener.local_addr().unwrap().port());
    let mut command = this_test();
    command.env(CLIENT, ports).stdout(Stdio::null());
    let clients = [(); PROCESSES].map(|()| Process::start(&mut command));
    let mut callers = Vec::new();
    for _ in 0..PROCESSES * CALLERS_PER_PROCESS {
        callers.push(timeout(PATIENCE, listener.accept()).await.unwrap().unwrap().0);
    }

    let ledgers: Vec<_> = (0..TENANTS).map(|_| RefCell::new(Ledger::default())).collect();
    let direct = async |(mut caller, seed): (TcpStream, u64)| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..CALLS_PER_CALLER {
            let tenant = random.u8(..TENANTS);
            let ledger = &ledgers[usize::from(tenant)];
            let floor = ledger.borrow().highest();
            caller.write_u8(tenant).await.unwrap();
            let value = caller.read_u64().await.expect("the call failed");
            assert_eq!(ledger.borrow_mut().record(floor, value..=value), Ok(()), "tenant {tenant}");
        }
    };
    timeout(PATIENCE, join_all(callers.into_iter().zip(0..).map(direct))).await.unwrap();

    for client in clients {
        assert!(client.ended().await.success());
    }
    let log = server.log();
    assert!(!log.contains("deadlock"), "{log}");
}

/// Each caller reads a tenant's number and replies with a value. Odd tenants are hybrid.
async fn run_client(postgres: u16, parent: u16) {
    let store = store_without_retries(postgres);
    let tenants = Sequences::new(move |tenant: u8| {
        let sequence = store.clone().hybrid(tenant % 2 == 1).sequence(&tenant.to_string());
        async { Ok::<_, store::Error>(CoalesceLayer::new().layer(sequence?)) }
    });
    let caller = async |_| {
        let mut parent = TcpStream::connect(("127.0.0.1", parent)).await.unwrap();
        while let Ok(tenant) = parent.read_u8().await {
            parent.write_u64(tenants.fresh(&tenant).await.unwrap().get()).await.unwrap();
        }
    };
    join_all((0..CALLERS_PER_PROCESS).map(caller)).await;
}
