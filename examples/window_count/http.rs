//! Answers `GET /open/KEY` with that key's open windows, or sends the caller to the copy that has them.

use std::convert::Infallible;
use std::time::Duration;

use handover::stream::{Answer, WindowQuery};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderName, LOCATION, RETRY_AFTER};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

const MOST_CONNECTIONS: usize = 256;

type Counts = WindowQuery<String, u64>;

#[derive(Serialize)]
struct Open {
    window_start: i64,
    count: u64,
}

pub async fn serve(listener: TcpListener, counts: Counts) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let Ok((socket, _)) = accepted else {
            // As when no file descriptor is free, which trying again at once would not cure.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let counts = counts.clone();
        connections.spawn(async move {
            let service = service_fn(|request| answer(request, &counts));
            // With a timer, a caller that sends no request for 30 s is dropped.
            let mut server = http1::Builder::new();
            (server
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(socket), service))
            .await
        });
    }
}

async fn answer<B>(
    request: Request<B>,
    counts: &Counts,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let Some(key) = request.uri().path().strip_prefix("/open/") else {
        return reply(404, None, "ask for /open/KEY");
    };
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return reply(405, Some((ALLOW, "GET, HEAD")), "only GET is served");
    }
    let Ok(key) = percent_decode_str(key).decode_utf8().map(String::from) else {
        return reply(400, None, "a key is UTF-8, with percent escapes");
    };
    match counts.get(&key, ..).await {
        Ok(Answer::Here(windows)) => {
            let open = windows.into_iter().map(|window| Open {
                window_start: window.start,
                count: window.value,
            });
            let json = serde_json::to_string(&Vec::from_iter(open)).expect("numbers are JSON");
            reply(200, Some((CONTENT_TYPE, "application/json")), &json)
        }
        Ok(Answer::Elsewhere(address)) => {
            let key = utf8_percent_encode(&key, NON_ALPHANUMERIC);
            let location = format!("http://{address}/open/{key}");
            reply(
                307,
                Some((LOCATION, &location)),
                "another copy has this key",
            )
        }
        Ok(Answer::Unavailable) => {
            let why = "this key's task is moving or restoring, or its copy has no --listen";
            reply(503, Some((RETRY_AFTER, "1")), why)
        }
        Err(error) => reply(500, None, &error.to_string()),
    }
}

fn reply(
    status: u16,
    header: Option<(HeaderName, &str)>,
    body: &str,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let mut response = Response::builder().status(status);
    if status != 200 {
        response = response.header(CONTENT_TYPE, "text/plain; charset=utf-8");
    }
    if let Some((name, value)) = header {
        response = response.header(name, value);
    }
    let response = response.body(Full::from(body.to_owned()));
    response.or_else(|_| reply(502, None, "the address of the copy with this key is no URL"))
}
