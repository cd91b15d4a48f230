//! Mock servers that fail in the way that a test chooses.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::serve;

/// A scripted reply that makes the server never answer.
pub const HANG: (u16, &str) = (0, "");

/// Three HTTP servers that take their replies from one script, and record which server was asked.
pub struct Scripted {
    pub urls: Vec<String>,
    asked: Arc<Mutex<Vec<usize>>>,
}

impl Scripted {
    pub async fn new(script: &[(u16, &str)]) -> Self {
        let script: VecDeque<_> =
            script.iter().map(|&(code, body)| (code, body.to_owned())).collect();
        let (script, asked) = (Arc::new(Mutex::new(script)), Arc::new(Mutex::new(Vec::new())));
        let mut urls = Vec::new();
        for node in 0..3 {
            let (script, asked) = (script.clone(), asked.clone());
            let handler = move || async move {
                asked.lock().unwrap().push(node);
                let (code, body) = script.lock().unwrap().pop_front().unwrap();
                match StatusCode::from_u16(code) {
                    Ok(status) => (status, [("location", "/elsewhere")], body),
                    Err(_) => std::future::pending().await,
                }
            };
            urls.push(serve(Router::new().fallback(handler)).await);
        }
        Self { urls, asked }
    }

    pub fn asked(&self) -> Vec<usize> {
        self.asked.lock().unwrap().clone()
    }
}

/// A port that drops SYNs, as Linux does once a listener's backlog is full.
pub struct BlackHole {
    pub port: u16,
    _sockets: (TcpListener, TcpStream),
}

impl BlackHole {
    pub async fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(0).unwrap();
        let address = listener.local_addr().unwrap();
        let backlog = TcpStream::connect(address).await.unwrap();
        Self { port: address.port(), _sockets: (listener, backlog) }
    }
}

/// Answers the first bytes of each connection with `reply`, and closes it. Returns the port.
pub async fn answering(reply: Vec<u8>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            _ = client.read(&mut [0; 4096]).await;
            _ = client.write_all(&reply).await;
            _ = client.shutdown().await;
            _ = client.read_to_end(&mut Vec::new()).await;
        }
    });
    port
}
