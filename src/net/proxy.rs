//! The HTTP proxy that the environment names in `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.

use std::io;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::Remote;

#[derive(Clone)]
pub(crate) struct Proxy {
    pub remote: Remote,
    pub authorization: Option<HeaderValue>,
    is_supported: bool,
}

impl Proxy {
    /// The proxy for a server, if there is one. A server with TLS counts as `https`.
    pub fn for_server(server: &Remote) -> Option<Proxy> {
        let scheme = if server.tls.is_some() { "https" } else { "http" };
        let found = Matcher::from_env().intercept(&format!("{scheme}://{server}/").parse::<Uri>().ok()?)?;
        let uri = found.uri();
        let remote =
            Remote { host: uri.host()?.trim_matches(['[', ']']).into(), port: uri.port_u16().unwrap_or(80), tls: None };
        Some(Proxy {
            remote,
            authorization: found.basic_auth().cloned(),
            is_supported: uri.scheme_str() == Some("http"),
        })
    }

    /// Opens a way to the server. With TLS that is a tunnel, and without it the proxy takes the requests itself.
    pub(super) async fn dial(&self, server: &Remote) -> io::Result<TcpStream> {
        let reach = async {
            if !self.is_supported {
                return Err("its address must start with http://".into());
            }
            let socket = super::dial(&self.remote).await?;
            if server.tls.is_some() { self.tunnel(socket, server).await } else { Ok(socket) }
        };
        reach.await.map_err(|error| io::Error::other(format!("the proxy at {}: {error}", self.remote)))
    }

    async fn tunnel(
        &self,
        socket: TcpStream,
        server: &Remote,
    ) -> Result<TcpStream, Box<dyn std::error::Error + Send + Sync>> {
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        let _aborted_on_drop = JoinSet::from_iter([connection.with_upgrades()]);
        let mut request = Request::connect(server.to_string()).header(header::HOST, server.to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header(header::PROXY_AUTHORIZATION, authorization);
        }
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        if !response.status().is_success() {
            return Err(format!(
                "it said {}; check HTTPS_PROXY, or list {} in NO_PROXY",
                response.status(),
                server.host
            )
            .into());
        }
        // A TLS server says nothing first, so no byte of its own can have been read with the response.
        let parts =
            hyper::upgrade::on(response).await?.downcast::<TokioIo<TcpStream>>().map_err(|_| "it made no tunnel")?;
        Ok(parts.io.into_inner())
    }
}
