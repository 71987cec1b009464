//! Makes one call with the Rust client.

use std::fs::read;
use std::path::Path;

use kiln_burn::client::{Certificate, Client, ClientTlsConfig, Identity};

use crate::{Outcome, files};

/// `token` may be empty. So may `pki`, a folder with ca.crt and perhaps client.crt and client.key.
pub fn call(address: &str, token: &str, pki: &str, call: &[&str]) -> Outcome {
    let mut builder = Client::builder(address);
    if !token.is_empty() {
        builder = builder.token(token);
    }
    if !pki.is_empty() {
        let file = |name| read(Path::new(pki).join(name));
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(file("ca.crt")?));
        if let Ok(certificate) = file("client.crt") {
            tls = tls.identity(Identity::from_pem(certificate, file("client.key")?));
        }
        builder = builder.tls(tls);
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async { make(builder.connect().await?, call).await })
}

async fn make(client: Client, call: &[&str]) -> Outcome {
    match *call {
        ["list"] => {
            for model in client.list().await? {
                println!(
                    "{} {} {}",
                    model.name,
                    model.version,
                    model.state().as_str_name()
                );
            }
        }
        ["upload", model, folder] => {
            let uploaded = client.upload(model, folder).await?;
            println!("{} {}", uploaded.version, uploaded.serving);
        }
        ["infer", model, inputs, outputs, ref version @ ..] => {
            let inputs = files::read(inputs)?;
            let inputs = inputs
                .iter()
                .map(|(name, data)| (name.as_str(), data.clone()));
            let answer = match version {
                [version] => {
                    client
                        .infer_version(model, Some(version.parse()?), inputs)
                        .await?
                }
                _ => client.infer(model, inputs).await?,
            };
            println!("{}", answer.version);
            files::write(outputs, &Vec::from_iter(answer.outputs))?;
        }
        _ => {
            Err("the calls are: list | upload MODEL FOLDER | infer MODEL INPUTS OUTPUTS [VERSION]")?
        }
    }
    Ok(())
}
