//! Streams a version's folder to the server.

use std::io;
use std::path::{Path, PathBuf};

use tokio::fs;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::proto::models_client::ModelsClient;
use super::proto::version_files::File;
use super::proto::{UploadRequest, UploadResponse, VersionFiles};
use super::{Connection, Error};

const CHUNK: u64 = 1 << 20;

pub(super) async fn upload(
    mut models: ModelsClient<Connection>,
    model: &str,
    folder: &Path,
) -> Result<UploadResponse, Error> {
    let files = list(folder).await?;
    let header = VersionFiles {
        model: model.to_owned(),
        version: None,
        files: files.clone(),
    };
    let (sender, receiver) = mpsc::channel(2);
    let first = UploadRequest {
        header: Some(header),
        ..Default::default()
    };
    sender.try_send(first).expect("a new channel has room");

    let send = async move {
        for file in files {
            let path = folder.join(&file.name);
            send(&path, file.size, &sender).await.map_err(at(path))?;
        }
        Ok::<_, Error>(())
    };
    let call = async {
        Ok(models
            .upload(ReceiverStream::new(receiver))
            .await?
            .into_inner())
    };
    // A failure of either ends the other, and the server stores nothing of a call that ends early.
    tokio::try_join!(send, call).map(|((), response)| response)
}

/// The files in `folder` and its subfolders, but for those whose names begin with a dot. As on the
/// server, a link to a folder is not followed.
async fn list(folder: &Path) -> Result<Vec<File>, Error> {
    let (mut files, mut prefixes) = (Vec::new(), vec![String::new()]);
    while let Some(prefix) = prefixes.pop() {
        let path = folder.join(&prefix);
        let mut entries = fs::read_dir(&path).await.map_err(at(&path))?;
        while let Some(entry) = entries.next_entry().await.map_err(at(&path))? {
            let (path, name) = (entry.path(), entry.file_name());
            let name = name
                .to_str()
                .ok_or_else(|| at(&path)(io::Error::other("its name is not UTF-8")))?;
            if name.starts_with('.') {
                continue;
            }
            let target = fs::metadata(&path).await.map_err(at(&path))?;
            if target.is_file() {
                files.push(File {
                    name: format!("{prefix}{name}"),
                    size: target.len(),
                });
            } else if entry.file_type().await.map_err(at(&path))?.is_dir() {
                prefixes.push(format!("{prefix}{name}/"));
            }
        }
    }
    Ok(files)
}

async fn send(path: &Path, mut size: u64, sender: &mpsc::Sender<UploadRequest>) -> io::Result<()> {
    let mut file = fs::File::open(path).await?;
    while size > 0 {
        let mut data = vec![0; size.min(CHUNK) as usize];
        size -= file.read_exact(&mut data).await? as u64;
        let request = UploadRequest {
            header: None,
            data: data.into(),
        };
        if sender.send(request).await.is_err() {
            // The call has ended, and its status says why.
            break;
        }
    }
    Ok(())
}

fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
    |source| Error::File {
        path: path.into(),
        source,
    }
}
