//! Reaching a server: its address, TLS and the token.

use std::time::Duration;

use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use super::{Client, Error};

/// A channel that sends a token with each call.
pub type Connection = InterceptedService<Channel, Token>;

/// Adds the bearer token, if there is one, to a call.
#[derive(Clone)]
pub struct Token(Option<AsciiMetadataValue>);

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request
                .metadata_mut()
                .insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// The settings of a connection. See [`Client::builder`].
#[must_use = "there is no connection until `connect` is called"]
pub struct Builder {
    address: String,
    token: Option<String>,
    tls: Option<ClientTlsConfig>,
    timeout: Duration,
}

impl Builder {
    pub(super) fn new(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            token: None,
            tls: None,
            timeout: Duration::from_secs(60),
        }
    }

    /// A bearer token. White space around it is ignored. Without TLS it is sent as plain text.
    pub fn token(mut self, token: &str) -> Self {
        self.token = Some(token.trim().to_owned());
        self
    }

    /// Uses TLS. `ClientTlsConfig::new().with_native_roots()` trusts the system's authorities.
    pub fn tls(mut self, config: ClientTlsConfig) -> Self {
        self.tls = Some(config);
        self
    }

    /// The deadline of connecting, and of each `infer` and `list`. Default: 60 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Connects. If the connection is lost later, the next call makes another.
    pub async fn connect(self) -> Result<Client, Error> {
        let header = self.token.as_deref().map(header).transpose()?;
        let Self {
            address,
            tls,
            timeout,
            ..
        } = self;
        let channel = async {
            let endpoint = match tls {
                Some(tls) => {
                    Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?
                }
                None => Endpoint::from_shared(format!("http://{address}"))?,
            };
            endpoint.connect_timeout(timeout).connect().await
        };
        let channel = channel
            .await
            .map_err(|source| Error::Connect { address, source })?;
        let connection = InterceptedService::new(channel, Token(header));
        Ok(Client {
            connection,
            timeout,
        })
    }
}

fn header(token: &str) -> Result<AsciiMetadataValue, Error> {
    let mut header = AsciiMetadataValue::try_from(format!("Bearer {token}"))
        .map_err(|_| Error::Value("a token must be printable ASCII".to_owned()))?;
    header.set_sensitive(true);
    Ok(header)
}
