//! The end-to-end case: an axum service that takes one value for each request, and its clients.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::routing::get;
use hyper::Request;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpSocket, TcpStream};
use tower_coalesce::Timestamp;

use crate::common::contestants::{Client, Job};
use crate::load::spin;

/// The CPU time that the handler uses after it has its value.
const HANDLER_WORK: Duration = Duration::from_micros(20);
/// Large enough for all clients to connect at once.
const BACKLOG: u32 = 2_048;

/// Starts the service on the current runtime, and returns a client for it.
pub struct Serve;

impl Job for Serve {
    type Output = Connection;

    fn run(self, client: impl Client) -> Connection {
        let handler = move || {
            let mut client = client.clone();
            async move {
                let value = client.get().await;
                spin(HANDLER_WORK);
                value.to_string()
            }
        };
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(BACKLOG).unwrap();
        let server = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, Router::new().route("/", get(handler))).into_future());
        Connection { server, sender: None }
    }
}

/// A keep-alive connection that is opened on first use. Each clone opens its own.
pub struct Connection {
    server: SocketAddr,
    sender: Option<SendRequest<Body>>,
}

impl Clone for Connection {
    fn clone(&self) -> Self {
        Self { server: self.server, sender: None }
    }
}

impl Client for Connection {
    async fn get(&mut self) -> Timestamp {
        let sender = match &mut self.sender {
            Some(sender) => sender,
            none => none.insert(connect(self.server).await),
        };
        sender.ready().await.unwrap();
        let response = sender.send_request(Request::new(Body::empty())).await.unwrap();
        let body = to_bytes(Body::new(response.into_body()), 64).await.unwrap();
        String::from_utf8_lossy(&body).parse().unwrap()
    }
}

async fn connect(server: SocketAddr) -> SendRequest<Body> {
    let stream = TcpStream::connect(server).await.expect("`ulimit -n` must be at least 4096");
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    sender
}
