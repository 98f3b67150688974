//! Bounds the memory that large responses take at one time.
//!
//! A large body is received into a temporary file, and waits there for its turn. So a slow server holds
//! up no other response, and the wait is no part of a request's time.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The size up to which a body stays in memory, and waits for nothing.
const LARGEST_SMALL_BODY: usize = 256 << 10;

/// The most bytes of large bodies that are in memory together. One that is larger yet goes alone.
const IN_MEMORY: u32 = 64 << 20;

/// The room for large bodies, which all the requests of a process share.
#[derive(Clone)]
pub(crate) struct Room(Arc<Semaphore>);

impl Default for Room {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(IN_MEMORY as usize)))
    }
}

/// A body while it arrives: its start in a file, and the rest in memory.
#[derive(Default)]
pub(crate) struct IncomingBody {
    file: Option<File>,
    in_file: u64,
    rest: Vec<u8>,
    has_no_disk: bool,
}

impl IncomingBody {
    pub fn push(&mut self, chunk: &[u8]) {
        self.rest.extend_from_slice(chunk);
        // A disk that is full costs memory, and no response.
        let is_large = self.file.is_some() || self.rest.len() > LARGEST_SMALL_BODY;
        if is_large && !self.has_no_disk {
            self.has_no_disk = self.move_to_file().is_err();
        }
    }

    fn move_to_file(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(&self.rest)?;
        self.in_file += self.rest.len() as u64;
        self.rest = Vec::new();
        Ok(())
    }

    /// The whole body, once there is room for it. The room is taken until the permit is dropped.
    pub async fn load(self, room: &Room) -> io::Result<(Vec<u8>, Option<OwnedSemaphorePermit>)> {
        let Some(mut file) = self.file else {
            return Ok((self.rest, None));
        };
        let size = self.in_file as usize + self.rest.len();
        let share = u32::try_from(size).map_or(IN_MEMORY, |size| size.min(IN_MEMORY));
        let permit = room.0.clone().acquire_many_owned(share).await.ok();
        // The run's next step is the first that is offloaded.
        crate::offload::set_heavy(true);
        tokio::task::yield_now().await;
        let mut body = Vec::with_capacity(size);
        file.rewind()?;
        file.take(self.in_file).read_to_end(&mut body)?;
        body.extend(self.rest);
        Ok((body, permit))
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll, Waker};

    use super::*;

    #[test]
    fn a_large_body_waits_for_room_and_a_small_one_does_not() {
        let room = Room::default();
        let bytes: Vec<u8> = (0..700_000_u32).map(|at| (at % 251) as u8).collect();
        let incoming = |bytes: &[u8]| {
            let mut body = IncomingBody::default();
            bytes.chunks(100_000).for_each(|chunk| body.push(chunk));
            Box::pin(body.load(&room))
        };
        let others = room.0.try_acquire_many(IN_MEMORY - 1000).unwrap();
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(incoming(&bytes[..5000]).as_mut().poll(cx).is_ready());
        let mut large = incoming(&bytes);
        assert!(large.as_mut().poll(cx).is_pending());
        drop(others);
        assert!(large.as_mut().poll(cx).is_pending(), "it yields once");
        assert!(matches!(large.as_mut().poll(cx), Poll::Ready(Ok((body, _))) if body == bytes));
    }
}
