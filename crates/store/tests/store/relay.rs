//! A relay in front of the test's PostgreSQL, which can fall silent as a frozen server does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

pub struct Relay {
    pub url: String,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    accepted: AtomicUsize,
    /// Connections with a lower number carry nothing.
    silent_below: AtomicUsize,
}

impl Relay {
    pub fn before(url: &str) -> Self {
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let relay = Self {
            url,
            counts: Arc::default(),
        };
        let counts = relay.counts.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().map(Result::unwrap) {
                let far = TcpStream::connect(&server).unwrap();
                let number = counts.accepted.fetch_add(1, SeqCst);
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let counts = counts.clone();
                    std::thread::spawn(move || carry(from, to, number, &counts));
                }
            }
        });
        relay
    }

    pub fn accepted(&self) -> usize {
        self.counts.accepted.load(SeqCst)
    }

    pub fn freeze(&self) {
        self.counts.silent_below.store(usize::MAX, SeqCst);
    }

    /// The connections so far carry nothing, and new ones work.
    pub fn forget_connections(&self) {
        self.counts.silent_below.store(self.accepted(), SeqCst);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, number: usize, counts: &Counts) {
    to.set_nodelay(true).unwrap();
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if number >= counts.silent_below.load(SeqCst) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Both).ok();
}
