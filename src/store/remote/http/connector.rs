//! Lets hyper-util's client open the store's own sockets.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{error, fmt};

use hyper::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use tower_service::Service;

use crate::store::failure::Failure;
use crate::store::remote::net::tls::Tls;
use crate::store::remote::net::{Address, Stream};

/// Connects to one IP address, whatever the request's URL says.
#[derive(Clone)]
pub(super) struct Connector {
    pub(super) address: Address,
    pub(super) tls: Option<Tls>,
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
        let Self { address, tls } = self.clone();
        Box::pin(async move {
            address.connect(tls.as_ref()).await.map(TokioIo::new).map_err(NotConnected)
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
