//! A thin client of `kiln-server`, on tonic. Its calls need a Tokio runtime.
//!
//! ```no_run
//! # async fn call(image: burn::Tensor<3>) -> Result<(), kiln_burn::client::Error> {
//! let client = kiln_burn::client::Client::builder("127.0.0.1:9000").connect().await?;
//! let answer = client.infer("digits", [("image", image.into_data())]).await?;
//! println!("{}", answer.outputs["probabilities"]);
//! # Ok(())
//! # }
//! ```

mod connection;
mod tensors;
mod upload;

/// The messages and the stubs of `kiln.v1`, for the calls that [`Client`] has no method for.
#[allow(missing_docs, clippy::all, rustdoc::all)]
pub mod proto {
    tonic::include_proto!("kiln.v1");
}

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use burn::tensor::TensorData;
pub use connection::{Builder, Connection, Token};
use proto::inference_client::InferenceClient;
use proto::models_client::ModelsClient;
pub use tonic::transport::{Certificate, ClientTlsConfig, Identity};
pub use tonic::{Code, Status};

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the call, or the call did not reach it.
    #[error("{:?}: {}", .0.code(), .0.message())]
    Status(#[from] Status),

    /// No connection could be made.
    #[error("cannot connect to {address}")]
    Connect {
        /// As it was given.
        address: String,
        /// The cause.
        source: tonic::transport::Error,
    },

    /// A file of an upload could not be read.
    #[error("{}: {source}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// The cause.
        source: std::io::Error,
    },

    /// A tensor or a token cannot be sent, or a tensor that came is malformed.
    #[error("{0}")]
    Value(String),
}

/// A model's answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The version that answered.
    pub version: i64,
    /// By their names.
    pub outputs: BTreeMap<String, TensorData>,
    /// Reasons to doubt the result.
    pub warnings: Vec<String>,
}

/// A connection to a server. Clones share it, and calls may run at the same time.
#[derive(Clone, Debug)]
pub struct Client {
    connection: Connection,
    timeout: Duration,
}

impl Client {
    /// Starts to describe a connection to `HOST:PORT`.
    pub fn builder(address: &str) -> Builder {
        Builder::new(address)
    }

    /// Runs the newest version of a model.
    pub async fn infer<'a>(
        &self,
        model: &str,
        inputs: impl IntoIterator<Item = (&'a str, TensorData)>,
    ) -> Result<Answer, Error> {
        self.infer_version(model, None, inputs).await
    }

    /// Runs one version of a model, or else the newest.
    pub async fn infer_version<'a>(
        &self,
        model: &str,
        version: Option<i64>,
        inputs: impl IntoIterator<Item = (&'a str, TensorData)>,
    ) -> Result<Answer, Error> {
        let request = proto::InferRequest {
            model: model.to_owned(),
            version,
            inputs: inputs
                .into_iter()
                .map(tensors::encode)
                .collect::<Result<_, _>>()?,
            ..Default::default()
        };
        let response = self
            .inference()
            .infer(self.timed(request))
            .await?
            .into_inner();
        Ok(Answer {
            version: response.version,
            outputs: response
                .outputs
                .into_iter()
                .map(tensors::decode)
                .collect::<Result<_, _>>()?,
            warnings: response.warnings,
        })
    }

    /// Every version, by name and then by number.
    pub async fn list(&self) -> Result<Vec<proto::ModelSummary>, Error> {
        let response = self
            .models()
            .list(self.timed(proto::ListRequest {}))
            .await?;
        Ok(response.into_inner().models)
    }

    /// Uploads a version's folder as the next version of `model`. It needs the admin token, and has
    /// no deadline.
    pub async fn upload(
        &self,
        model: &str,
        folder: impl AsRef<Path>,
    ) -> Result<proto::UploadResponse, Error> {
        upload::upload(self.models(), model, folder.as_ref()).await
    }

    /// The stub of `kiln.v1.Inference`, with this client's token.
    pub fn inference(&self) -> InferenceClient<Connection> {
        InferenceClient::new(self.connection.clone()).max_decoding_message_size(usize::MAX)
    }

    /// The stub of `kiln.v1.Models`, with this client's token.
    pub fn models(&self) -> ModelsClient<Connection> {
        ModelsClient::new(self.connection.clone()).max_decoding_message_size(usize::MAX)
    }

    fn timed<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        request.set_timeout(self.timeout);
        request
    }
}
