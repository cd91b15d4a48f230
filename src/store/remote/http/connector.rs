//! Lets hyper-util's client open the store's own sockets.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{error, fmt};

use hyper::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tower_service::Service;

use crate::store::failure::Failure;
use crate::store::remote::net::tls::Tls;
use crate::store::remote::net::{Address, Stream};

/// Connects to one IP address, whatever the request's URL says.
///
/// The client lets a connect continue when its request has found another connection. So the limits on
/// time and on sockets must be enforced here.
#[derive(Clone)]
pub(super) struct Connector {
    pub(super) address: Address,
    pub(super) tls: Option<Tls>,
    pub(super) timeout: Duration,
    pub(super) sockets: Arc<Semaphore>,
}

/// Carries a failure through the client.
#[derive(Debug)]
pub(super) struct NotConnected(pub(super) Failure);

impl Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = NotConnected;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, NotConnected>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), NotConnected>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let Self { address, tls, timeout: limit, sockets } = self.clone();
        Box::pin(async move {
            let connect = async {
                let permit = sockets.acquire_owned().await.ok();
                let mut stream = address.connect(tls.as_ref()).await?;
                stream.permit = permit;
                Ok(TokioIo::new(stream))
            };
            timeout(limit, connect)
                .await
                .unwrap_or_else(|_| Err(address.silence(limit)))
                .map_err(NotConnected)
        })
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl fmt::Display for NotConnected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot connect")
    }
}

impl error::Error for NotConnected {}
