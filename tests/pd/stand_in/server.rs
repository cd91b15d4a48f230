//! One simulated member: its listener, and the gRPC methods `GetMembers` and `Tso`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::pin::Pin;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tonic::server::Grpc;
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::{PHYSICAL, State};
use crate::common::DeadPort;
use crate::common::pd::messages::{Header, Member, Members, Timestamp, Tso};

pub trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

/// Performs the TLS handshake, if the cluster uses TLS.
pub type Acceptor =
    Arc<dyn Fn(TcpStream) -> BoxFuture<'static, io::Result<Pin<Box<dyn Io>>>> + Send + Sync>;

pub fn plain() -> Acceptor {
    Arc::new(|socket| Box::pin(async { Ok(Box::pin(socket) as _) }))
}

pub struct Server {
    port: DeadPort,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    pub fn start(index: usize, state: watch::Sender<State>, acceptor: Acceptor) -> Self {
        let (port, socket) = (DeadPort::new(), TcpSocket::new_v4().unwrap());
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], port.number()).into()).unwrap();
        let listener = socket.listen(128).unwrap();
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let (me, mut connections) = (Me { index, state }, JoinSet::new());
            loop {
                let (socket, _) = tokio::select! {
                    accepted = listener.accept() => accepted.unwrap(),
                    _ = &mut stopped => return connections.shutdown().await,
                };
                _ = socket.set_nodelay(true);
                connections.spawn(me.clone().serve(acceptor(socket)));
            }
        });
        Self { port, running: Some((stop, task)) }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub async fn kill(&mut self) {
        let (stop, task) = self.running.take().unwrap();
        drop(stop);
        task.await.unwrap();
    }
}

#[derive(Clone)]
struct Me {
    index: usize,
    state: watch::Sender<State>,
}

impl Me {
    async fn serve(self, socket: BoxFuture<'static, io::Result<Pin<Box<dyn Io>>>>) {
        let Ok(socket) = socket.await else { return };
        self.change(|state, me| state.members[me].connections += 1);
        let service = hyper::service::service_fn(|request| Box::pin(self.clone().route(request)));
        let builder = http2::Builder::new(TokioExecutor::new());
        _ = builder.serve_connection(TokioIo::new(socket), service).await;
        self.change(|state, me| state.members[me].connections -= 1);
    }

    fn route(
        self,
        request: hyper::Request<Incoming>,
    ) -> BoxFuture<'static, Result<hyper::Response<tonic::body::Body>, Infallible>> {
        let me = self.clone();
        let members = service_fn(move |_: Request<()>| me.clone().get_members());
        let tso = service_fn(move |request| self.clone().tso(request));
        Box::pin(async move {
            Ok(match request.uri().path() {
                "/pdpb.PD/GetMembers" => Grpc::new(ProstCodec::new()).unary(members, request).await,
                "/pdpb.PD/Tso" => Grpc::new(ProstCodec::new()).streaming(tso, request).await,
                _ => Status::unimplemented("unknown method").into_http(),
            })
        })
    }

    async fn get_members(self) -> Result<Response<Members>, Status> {
        let reply = self.change(|state, me| {
            let me = &mut state.members[me];
            me.queries += 1;
            if me.queries_to_hang > 0 {
                me.queries_to_hang -= 1;
                return None;
            }
            let reported_leader = me.reported_leader;
            let member = |index: usize| Member {
                name: format!("m{index}"),
                client_urls: state.members[index].urls.clone(),
            };
            let members = (0..state.members.len()).map(member);
            let mut reply = Members {
                header: Some(Header { cluster_id: state.id, error: None }),
                members: members.filter(|it| !it.client_urls.is_empty()).collect(),
                leader: reported_leader.map(member),
            };
            state.edit_members.inspect(|edit| edit(&mut reply));
            Some(reply)
        });
        match reply {
            Some(reply) => Ok(Response::new(reply)),
            None => pending().await,
        }
    }

    /// Like PD, it sends no headers before its first reply.
    async fn tso(
        self,
        request: Request<Streaming<Tso>>,
    ) -> Result<Response<impl Stream<Item = Result<Tso, Status>>>, Status> {
        self.change(|state, me| state.members[me].streams += 1);
        let call = Call { me: self, requests: request.into_inner(), owed: VecDeque::new() };
        let replies = stream::try_unfold(call, |mut call| async {
            let replies = call.next_replies().await?;
            Ok::<_, Status>(replies.map(|it| (stream::iter(it.into_iter().map(Ok)), call)))
        });
        let mut replies = Box::pin(replies.try_flatten().fuse());
        let first: Option<Tso> = replies.try_next().await?;
        Ok(Response::new(stream::iter(first.map(Ok)).chain(replies)))
    }

    fn change<R>(&self, change: impl FnOnce(&mut State, usize) -> R) -> R {
        let mut result = None;
        self.state.send_modify(|state| result = Some(change(state, self.index)));
        result.unwrap()
    }
}

struct Call {
    me: Me,
    requests: Streaming<Tso>,
    owed: VecDeque<Tso>,
}

impl Call {
    async fn next_replies(&mut self) -> Result<Option<Vec<Tso>>, Status> {
        let (index, mut state) = (self.me.index, self.me.state.subscribe());
        let may_act =
            |it: &State| !it.members[index].is_silent || it.members[index].ends_with.is_some();
        loop {
            tokio::select! {
                biased;
                () = async { drop(state.wait_for(may_act).await) }, if !self.owed.is_empty() => break,
                request = self.requests.message() => {
                    let Some(request) = request? else { return Ok(None) };
                    self.me.change(|state, me| state.members[me].requests.push(request.count));
                    self.owed.push_back(request);
                }
            }
        }
        let request = self.owed.pop_front().unwrap();
        self.me.change(|state, me| match state.members[me].ends_with.take() {
            Some(status) if status.code() == Code::Ok => Ok(None),
            Some(status) => Err(status),
            None => grant(state, me, request).map(Some),
        })
    }
}

fn grant(state: &mut State, me: usize, request: Tso) -> Result<Vec<Tso>, Status> {
    let (id, got) = (state.id, request.header.as_ref().map_or(0, |header| header.cluster_id));
    if got != id {
        let message = format!("mismatch cluster id, need {id} but got {got}");
        return Err(Status::failed_precondition(message));
    }
    if state.leader != Some(me) {
        return Err(Status::unknown(
            "[PD:tso:ErrGenerateTimestamp]generate timestamp failed, requested pd is not leader of \
             cluster",
        ));
    }
    state.logical += i64::from(request.count);
    let timestamp = Timestamp { physical: PHYSICAL, logical: state.logical, suffix_bits: 0 };
    let reply = Tso { timestamp: Some(timestamp), ..request };
    Ok(state.edit_tso.unwrap_or(|reply| vec![reply])(reply))
}
