use axum::Router;
use axum::body::{Body, to_bytes};
use hyper::Request;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;

/// A status and a body.
pub type Reply = (u16, String);

/// Serves `app` until the test's runtime ends, and returns its URL.
pub async fn serve(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

pub async fn get(url: &str) -> Reply {
    send(Request::get(url).body(Body::empty()).unwrap()).await
}

pub async fn post(url: &str, body: &str) -> Reply {
    post_as(Some("Bearer omitted"), url, body).await
}

pub async fn post_as(authorization: Option<&str>, url: &str, body: &str) -> Reply {
    let mut request = Request::post(url);
    if let Some(authorization) = authorization {
        request = request.header("authorization", authorization);
    }
    send(request.body(Body::from(body.to_owned())).unwrap()).await
}

async fn send(request: Request<Body>) -> Reply {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let response = tokio::time::timeout(super::PATIENCE, client.request(request)).await;
    let (head, body) = response.expect("no reply").unwrap().into_parts();
    let body = to_bytes(Body::new(body), 1 << 20).await.unwrap();
    (head.status.as_u16(), String::from_utf8(body.to_vec()).unwrap())
}
