//! Serves a page to a browser on this machine, until the page posts its results.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

/// Of a request with its body.
const LONGEST_REQUEST: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Server {
    /// Of the folder that holds the files. No other page can guess it.
    pub url: String,
    pub posted: mpsc::Receiver<Vec<u8>>,
}

impl Server {
    /// It lasts as long as the process.
    pub fn start(files: Files) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let folder = format!("/{:016x}/", RandomState::new().hash_one(0));
        let url = format!("http://{}{folder}", listener.local_addr()?);
        let (site, (sender, posted)) = (Arc::new((folder, files)), mpsc::channel());
        thread::Builder::new().spawn(move || {
            // A browser opens connections that it never uses, so each has a thread.
            for stream in listener.incoming().flatten() {
                let (site, sender) = (site.clone(), sender.clone());
                let _ = thread::Builder::new().spawn(move || answer(&stream, &site.0, &site.1, &sender));
            }
        })?;
        Ok(Self { url, posted })
    }
}

fn answer(
    mut stream: &TcpStream,
    folder: &str,
    files: &Files,
    posted: &mpsc::Sender<Vec<u8>>,
) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut request = BufReader::new(stream.take(LONGEST_REQUEST));
    let head: Vec<String> =
        (&mut request).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let mut words = head.first().into_iter().flat_map(|line| line.split(' '));
    let (method, path) = (words.next(), words.next().and_then(|path| path.strip_prefix(folder)));
    let mut body = Vec::new();
    let content = match (method, path) {
        (Some("GET"), Some(path)) => files.get(path).map(Vec::as_slice),
        (Some("POST"), Some("results")) => {
            let length = |line: &String| {
                line.to_ascii_lowercase().strip_prefix("content-length:")?.trim().parse().ok()
            };
            request.take(head.iter().find_map(length).unwrap_or(0)).read_to_end(&mut body)?;
            Some(&[][..])
        }
        _ => None,
    };
    let media_type = match path.and_then(|path| path.rsplit_once('.')) {
        Some((_, "js")) => "text/javascript",
        Some((_, "html")) => "text/html; charset=utf-8",
        _ => "application/octet-stream",
    };
    let (status, content) = content.map_or(("404 Not Found", &[][..]), |content| ("200 OK", content));
    // An isolated page has a finer clock.
    write!(
        stream,
        "HTTP/1.1 {status}\r\nContent-Type: {media_type}\r\nContent-Length: {}\r\nConnection: close\r\n\
         Cross-Origin-Opener-Policy: same-origin\r\nCross-Origin-Embedder-Policy: require-corp\r\n\r\n",
        content.len()
    )?;
    stream.write_all(content)?;
    if !body.is_empty() {
        let _ = posted.send(body);
    }
    Ok(())
}
