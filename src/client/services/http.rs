//! One HTTP request, with a deadline and a limit on its reply.
//!
//! It follows no redirect, since requests carry secrets. TLS is the brokers' own code, so the same key
//! stores and certificates serve here.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::Services;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::client::net::Encryptor;
use crate::config::Tls;

pub(crate) const USER_AGENT: &str = concat!("handover/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub(crate) struct Http {
    services: Services,
    tls: Tls,
    /// Where users set that.
    tls_keys: &'static str,
    /// Loaded when it is first needed, since a machine that speaks plain HTTP may have no roots.
    encryptor: Arc<OnceCell<Encryptor>>,
    most_bytes: usize,
}

impl Http {
    pub fn new(services: &Services, tls: &Tls, tls_keys: &'static str, most_bytes: usize) -> Self {
        Self {
            services: services.clone(),
            tls: tls.clone(),
            tls_keys,
            encryptor: Arc::default(),
            most_bytes,
        }
    }

    /// Gives any status but a redirect. Runs on the I/O runtime.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        // A login that waits for this has the same limit, and an error from here says more.
        let limit = self.services.timeout - self.services.timeout / 10;
        let url = Url(request.uri().clone());
        let reply = tokio::time::timeout(limit, self.exchange(request)).await;
        let late = |_| {
            Error::new(
                ErrorKind::Timeout,
                format!("no whole reply within {limit:?}"),
            )
        };
        (reply.map_err(late).flatten()).map_err(|error| error.context(url))
    }

    async fn exchange(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>> {
        let uri = request.uri().clone();
        let target = uri.path_and_query().cloned();
        *request.uri_mut() = target.map_or_else(Uri::default, Uri::from);
        let headers = request.headers_mut();
        headers.insert(header::HOST, sensitive(&authority(&uri))?);
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        let (reply, _connection) = match uri.scheme_str() {
            Some("https") => self.ask(self.encrypted(&uri).await?, request).await?,
            _ => self.ask(connect(&uri).await?, request).await?,
        };
        let (head, body) = reply.into_parts();
        if head.status.is_redirection() {
            let place = head.headers.get(header::LOCATION);
            let place = place.and_then(|place| Uri::try_from(place.as_bytes()).ok());
            return Err(Error::config(format!(
                "it redirects to {}, and credentials are never sent on; give the final URL",
                Url(place.unwrap_or_default())
            )));
        }
        let body = Limited::new(body, self.most_bytes).collect().await;
        let body = body.map_err(|cause| match cause.is::<LengthLimitError>() {
            true => Error::new(
                ErrorKind::TooLarge,
                format!("the reply is over {} MiB", self.most_bytes >> 20),
            ),
            false => broken(&*cause),
        })?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    /// The reply's body arrives for as long as the task is kept.
    async fn ask(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        request: Request<Bytes>,
    ) -> Result<(Response<Incoming>, Task<hyper::Result<()>>)> {
        let opened = http1::handshake(TokioIo::new(stream)).await;
        let (mut sender, connection) = opened.map_err(|cause| broken(&cause))?;
        let connection = self.services.runtime.spawn(connection.with_upgrades());
        let reply = sender.send_request(request.map(Full::new)).await;
        Ok((reply.map_err(|cause| broken(&cause))?, connection))
    }

    async fn encrypted(&self, uri: &Uri) -> Result<impl AsyncRead + AsyncWrite + Send + use<>> {
        let (runtime, tls) = (&self.services.runtime, self.tls.clone());
        let load = async || runtime.spawn_blocking(move || Encryptor::new(&tls)).await?;
        let encryptor = self.encryptor.get_or_try_init(load).await?;
        let host = host(uri);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let socket = match Matcher::from_env().intercept(uri).filter(|_| !is_local) {
            Some(proxy) => (self.tunnel(&proxy, uri).await).map_err(|error| {
                error.context(format_args!("the proxy {}", Url(proxy.uri().clone())))
            })?,
            None => connect(uri).await?,
        };
        let stream = encryptor.handshake(runtime, host, socket).await;
        stream.map_err(|error| {
            // Its remedy is in terms of a broker's settings.
            let said = error.to_string().replace("broker", "server");
            let problem = said.split("; ").next().unwrap_or_default();
            let message = format!("{problem}; check the URL, and {}", self.tls_keys);
            Error::new(error.kind(), message).retriable(error.is_retriable())
        })
    }

    async fn tunnel(&self, proxy: &Intercept, uri: &Uri) -> Result<TcpStream> {
        if proxy.uri().scheme_str() != Some("http") {
            return Err(Error::config("only an `http://` proxy can be used"));
        }
        let target = format!("{}:{}", uri.host().unwrap_or_default(), port(uri));
        let mut request = Request::connect(&target).header(header::HOST, &target);
        if let Some(login) = proxy.basic_auth() {
            request = request.header(header::PROXY_AUTHORIZATION, login);
        }
        let request = request.body(Bytes::new()).map_err(|cause| broken(&cause))?;
        let (reply, _connection) = self.ask(connect(proxy.uri()).await?, request).await?;
        let refused = format!(
            "it answered {}; check HTTPS_PROXY and NO_PROXY",
            reply.status()
        );
        let tunnel = hyper::upgrade::on(reply).await.ok();
        let parts = tunnel.and_then(|tunnel| tunnel.downcast::<TokioIo<TcpStream>>().ok());
        (parts.map(|parts| parts.io.into_inner()))
            .ok_or_else(|| Error::new(ErrorKind::Network, refused))
    }
}

/// An address that prints without its credentials and its query.
#[derive(Clone)]
pub(crate) struct Url(pub Uri);

impl Url {
    /// The error names the setting, and does not repeat the text.
    pub fn parse(text: &str, setting: &str) -> Result<Self> {
        let uri = text.parse::<Uri>().ok().filter(|uri| {
            // With a slash in a password, the user's name would pass for the host.
            matches!(uri.scheme_str(), Some("http" | "https"))
                && !host(uri).is_empty()
                && uri
                    .authority()
                    .is_some_and(|it| it.as_str().ends_with(&authority(uri)))
                && !uri.path().contains('@')
        });
        uri.map(Self).ok_or_else(|| {
            Error::config(format!(
                "{setting} is not a URL like `https://HOST:PORT/PATH`; percent-encode any credentials in it"
            ))
        })
    }

    /// The `user:password` in front of the host.
    pub fn user_info(&self) -> Option<Vec<u8>> {
        let (info, _) = self.0.authority()?.as_str().rsplit_once('@')?;
        Some(percent_encoding::percent_decode_str(info).collect())
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(scheme) = self.0.scheme() {
            write!(f, "{scheme}://{}", authority(&self.0))?;
        }
        f.write_str(self.0.path())
    }
}

/// Makes text one segment of a path, or one value in a query or a form.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

/// A header's value that `Debug` hides.
pub(crate) fn sensitive(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(text).map_err(|_| {
        Error::config("a token or an id has characters that no HTTP header can hold")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

/// The credentials of basic authentication, for `user:password`.
pub(crate) fn basic(pair: impl AsRef<[u8]>) -> String {
    STANDARD.encode(pair)
}

/// The start of what a server said, in brackets and made safe to log, if it said anything.
/// A server may repeat what it was sent.
pub(crate) fn excerpt(said: &str, secrets: &[impl AsRef<str>]) -> String {
    let secrets = secrets
        .iter()
        .map(AsRef::as_ref)
        .filter(|it| !it.is_empty());
    let said = secrets.fold(said.to_owned(), |said, it| said.replace(it, "<hidden>"));
    let shown = said.chars().map(|c| if c.is_control() { ' ' } else { c });
    match String::from_iter(shown.take(500)) {
        shown if shown.is_empty() => shown,
        shown => format!(" ({shown})"),
    }
}

fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(uri: &Uri) -> u16 {
    let usual = if uri.scheme_str() == Some("https") {
        443
    } else {
        80
    };
    uri.port_u16().unwrap_or(usual)
}

fn authority(uri: &Uri) -> String {
    let host = uri.host().unwrap_or_default();
    (uri.port()).map_or_else(|| host.into(), |port| format!("{host}:{port}"))
}

async fn connect(uri: &Uri) -> Result<TcpStream> {
    let socket = TcpStream::connect((host(uri), port(uri))).await;
    let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
    socket.map_err(|cause| Error::new(ErrorKind::Network, format!("could not connect: {cause}")))
}

fn broken(cause: &dyn std::error::Error) -> Error {
    let deepest = std::iter::successors(Some(cause), |it| it.source().map(|it| it as _)).last();
    let message = format!("the request failed: {}", deepest.unwrap_or(cause));
    Error::new(ErrorKind::Network, message)
}
