//! A web server on loopback that a test scripts: a token endpoint, STS, or the front of a registry.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

/// A request, as a [`Site`] saw it.
#[derive(Clone, Debug)]
pub struct Visit {
    /// Such as `GET`.
    pub method: hyper::Method,
    /// With its query.
    pub path: String,
    /// Its headers.
    pub headers: hyper::HeaderMap,
    /// Its body.
    pub body: String,
}

/// What a [`Site`] answers.
pub type Page = Response<String>;

/// A page with this status and body.
pub fn page(status: u16, body: impl ToString) -> Page {
    let reply = Response::builder()
        .status(status)
        .header("content-type", "application/json");
    reply.body(body.to_string()).expect("a status")
}

/// It stops when it is dropped.
pub struct Site {
    /// Its scheme, host and port.
    pub url: String,
    /// Its port.
    pub port: u16,
    visits: Arc<Mutex<Vec<Visit>>>,
    _server: JoinSet<()>,
}

impl Site {
    /// Serves plain HTTP.
    pub async fn start<F>(answer: impl Fn(Visit) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Page> + Send + 'static,
    {
        Self::start_with(None, answer).await
    }

    /// Serves HTTPS as `localhost`, if it is given a PEM file with a key and its certificate.
    pub async fn start_with<F>(
        identity: Option<&Path>,
        answer: impl Fn(Visit) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Page> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .expect("a loopback port");
        let port = listener.local_addr().expect("an address").port();
        let (tls, visits) = (identity.map(acceptor), Arc::<Mutex<Vec<_>>>::default());
        let (seen, answer) = (visits.clone(), Arc::new(answer));
        let service = service_fn(move |request: Request<Incoming>| {
            let (seen, answer) = (seen.clone(), answer.clone());
            async move {
                let (head, body) = request.into_parts();
                let visit = Visit {
                    method: head.method,
                    path: head.uri.to_string(),
                    headers: head.headers,
                    body: text(body).await,
                };
                seen.lock().push(visit.clone());
                Ok::<_, Infallible>(answer(visit).await.map(|body| Full::new(Bytes::from(body))))
            }
        });
        let mut server = JoinSet::new();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let (tls, service, http) = (tls.clone(), service.clone(), http1::Builder::new());
                connections.spawn(async move {
                    match tls {
                        Some(tls) => http
                            .serve_connection(TokioIo::new(tls.accept(socket).await.ok()?), service)
                            .await
                            .ok(),
                        None => http
                            .serve_connection(TokioIo::new(socket), service)
                            .await
                            .ok(),
                    }
                });
            }
        });
        let origin = identity.map_or("http://127.0.0.1", |_| "https://localhost");
        Self {
            url: format!("{origin}:{port}"),
            port,
            visits,
            _server: server,
        }
    }

    /// The requests so far.
    pub fn visits(&self) -> Vec<Visit> {
        self.visits.lock().clone()
    }
}

impl Visit {
    /// A header's value, or nothing.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().expect("text"))
    }

    /// Makes the same request of another server on loopback.
    pub async fn forward(self, port: u16) -> Page {
        let socket = TcpStream::connect(("127.0.0.1", port))
            .await
            .expect("a server");
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket))
            .await
            .expect("HTTP");
        tokio::spawn(connection);
        let mut request = Request::new(Full::new(Bytes::from(self.body)));
        (*request.method_mut(), *request.headers_mut()) = (self.method, self.headers);
        *request.uri_mut() = self.path.parse().expect("a path");
        request.headers_mut().remove("accept-encoding");
        let (head, body) = sender
            .send_request(request)
            .await
            .expect("a reply")
            .into_parts();
        page(head.status.as_u16(), text(body).await)
    }
}

async fn text(body: Incoming) -> String {
    let bytes = body
        .collect()
        .await
        .map(|it| it.to_bytes())
        .unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn acceptor(identity: &Path) -> TlsAcceptor {
    #[allow(
        deprecated,
        reason = "any provider will do, and this one is built already"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let chain = vec![CertificateDer::from_pem_file(identity).expect("a certificate")];
    let config = (ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions())
    .and_then(|it| {
        it.with_no_client_auth().with_single_cert(
            chain,
            PrivateKeyDer::from_pem_file(identity).expect("a key"),
        )
    });
    Arc::new(config.expect("a usable identity")).into()
}
