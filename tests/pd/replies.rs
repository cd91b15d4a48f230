//! Invalid replies, and servers that are not PD.

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpListener;
use tonic::Status;
use tower_coalesce::store::ErrorKind::{
    self, Config, Denied, Other, Unavailable, Unsafe, Unsupported,
};

use crate::common::PATIENCE;
use crate::common::checks::assert_fails;
use crate::common::pd::messages::{Error, Header, Members, Timestamp, Tso};
use crate::common::pd::{client, one, take};
use crate::stand_in::{START, StandIn};

fn stamped(mut reply: Tso, edit: fn(&mut Timestamp)) -> Vec<Tso> {
    edit(reply.timestamp.as_mut().unwrap());
    vec![reply]
}

fn failed(header: &mut Option<Header>, message: String) {
    header.as_mut().unwrap().error = Some(Error { kind: 1, message });
}

#[tokio::test]
async fn bad_grant_fails_at_once_and_its_stream_is_not_used_again() {
    type Case = (fn(Tso) -> Vec<Tso>, ErrorKind, &'static str);
    let cases: [Case; 16] = [
        (|it| stamped(it, |it| it.suffix_bits = 2), Unsupported, "suffix bits"),
        (|it| stamped(it, |it| it.suffix_bits = 1), Unsupported, "`enable-local-tso`"),
        (|it| stamped(it, |it| it.suffix_bits = 1), Unsupported, "active-active build"),
        (|it| vec![Tso { count: 4, ..it }], Other, "a count of 4, not 5"),
        (|it| vec![Tso { count: 6, ..it }], Other, "a count of 6, not 5"),
        (|it| vec![Tso { count: 0, ..it }], Other, "a count of 0, not 5"),
        (|it| vec![Tso { timestamp: None, ..it }], Other, "no usable timestamp"),
        (|it| stamped(it, |it| it.logical = 3), Other, "no usable timestamp"),
        (|it| stamped(it, |it| it.logical = -1), Other, "no usable timestamp"),
        (|it| stamped(it, |it| it.logical = 1 << 18), Other, "no usable timestamp"),
        (|it| stamped(it, |it| it.physical = 0), Other, "no usable timestamp"),
        (|it| stamped(it, |it| it.physical = -1), Other, "no usable timestamp"),
        (|it| stamped(it, |it| it.physical = 1 << 45), Other, "no usable timestamp"),
        (|it| vec![Tso { header: None, ..it }], Unsafe, "another cluster"),
        (
            |mut it| {
                failed(&mut it.header, "out of\norder".into());
                vec![it]
            },
            Other,
            r#"reported an error: "out of\norder""#,
        ),
        (
            |mut it| {
                failed(&mut it.header, "x".repeat(70_000));
                vec![it]
            },
            Other,
            "too large",
        ),
    ];
    for (edit, kind, cause) in cases {
        let cluster = StandIn::start(1);
        let pd = client(&cluster.urls).retry_for(PATIENCE * 2);
        cluster.change(|it| it.edit_tso = Some(edit));
        assert_fails(take(&pd, 5).await, kind, cause);
        cluster.change(|it| it.edit_tso = None);
        assert_eq!(one(&pd).await, START + 6);
        assert_eq!(cluster.read(|it| it.members[0].streams), 2, "{cause}");
    }
}

#[tokio::test]
async fn reply_to_no_request_is_not_kept_for_the_next() {
    let cluster = StandIn::start(1);
    let pd = client(&cluster.urls);
    cluster.change(|it| it.edit_tso = Some(|reply| vec![reply.clone(), reply]));
    assert_eq!(one(&pd).await, START + 1);
    cluster.until("the stream is closed", |it| it.members[0].connections == 0).await;
    assert_eq!(one(&pd).await, START + 2);
}

#[tokio::test]
async fn bad_list_of_members_is_an_error() {
    type Case = (fn(&mut Members), ErrorKind, &'static str);
    let cases: [Case; 5] = [
        (|it| failed(&mut it.header, "server not started".into()), Unavailable, "not started"),
        (|it| it.leader = None, Unavailable, "knows no leader"),
        (|it| it.leader.as_mut().unwrap().client_urls.clear(), Other, "no usable URL"),
        (|it| *it = Members::default(), Config, "is not PD"),
        (|it| it.members = vec![it.members[0].clone(); 5_000], Other, "too large"),
    ];
    for (edit, kind, cause) in cases {
        let cluster = StandIn::start(1);
        cluster.change(|it| it.edit_members = Some(edit));
        assert_fails(take(&client(&cluster.urls), 1).await, kind, cause);
    }
}

#[tokio::test]
async fn status_gives_the_kind() {
    for (status, kind) in [
        (Status::unavailable("cue"), Unavailable),
        (Status::resource_exhausted("cue"), Unavailable),
        (Status::permission_denied("cue"), Denied),
        (Status::unimplemented("cue"), Config),
    ] {
        let cluster = StandIn::start(1);
        cluster.change(|it| it.members[0].ends_with = Some(status));
        assert_fails(take(&client(&cluster.urls), 1).await, kind, "\"cue\"");
    }
}

#[tokio::test]
async fn member_of_another_cluster_never_serves() {
    let (mut ours, theirs) = (StandIn::start(1), StandIn::start(1));
    let pd = client([&ours.urls[0], &theirs.urls[0]]).retry_for(PATIENCE * 2);
    assert_fails(pd.check().await, Unsafe, "belongs to another cluster");
    ours.kill(0).await;
    assert_fails(take(&pd, 1).await, Unsafe, "belongs to another cluster");
    assert_eq!(theirs.read(|it| it.members[0].streams), 0);
}

#[tokio::test]
async fn recreated_cluster_is_refused() {
    let cluster = StandIn::start(1);
    let pd = client(&cluster.urls).retry_for(PATIENCE * 2);
    one(&pd).await;
    cluster.change(|it| it.id = u64::MAX);
    assert_fails(take(&pd, 1).await, Unsafe, "another cluster: \"mismatch cluster id");
    assert_fails(take(&pd, 1).await, Unsafe, "another cluster: its cluster id is");
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

#[tokio::test]
async fn server_of_another_protocol_is_not_pd() {
    for greeting in ["HTTP/1.1 400 Bad Request\r\n\r\n", "-ERR unknown command 'PRI'\r\n"] {
        let (listener, url) = listen().await;
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                _ = socket.write_all(greeting.as_bytes()).await;
                _ = copy(&mut socket, &mut sink()).await;
            }
        });
        let pd = client([url]).retry_for(PATIENCE * 2);
        assert_fails(take(&pd, 1).await, Config, "is not PD: it does not speak HTTP/2");
    }
}

#[tokio::test]
async fn web_server_is_not_pd_and_a_proxys_error_is_transient() {
    for (status, kind) in [(200, Config), (404, Config), (403, Denied), (503, Unavailable)] {
        let (listener, url) = listen().await;
        let page = service_fn(move |_| async move {
            hyper::Response::builder().status(status).body("<html></html>".to_owned())
        });
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let builder = http2::Builder::new(TokioExecutor::new());
                tokio::spawn(builder.serve_connection(TokioIo::new(socket), page));
            }
        });
        assert_fails(take(&client([url]), 1).await, kind, &format!("HTTP {status}"));
    }
}
