//! Lets requests that arrive together share one look at the store.

use std::time::Instant;

use parking_lot::Mutex;
use toolmill_api::Result;

/// The last answer, with its question and the moment before it was looked up.
pub struct Recent<Question, Answer>(Mutex<Option<(Question, Instant, Answer)>>);

impl<Question, Answer> Default for Recent<Question, Answer> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<Question: PartialEq, Answer: Clone> Recent<Question, Answer> {
    /// Answers `question`. This is no cache: the answer is always one that was looked up after
    /// `arrived`, so it has every change that the asker can know of.
    pub fn since(
        &self,
        arrived: Instant,
        question: Question,
        look_up: impl FnOnce(&Question) -> Result<Answer>,
    ) -> Result<Answer> {
        if let Some((asked, began, answer)) = &*self.0.lock()
            && *began > arrived
            && *asked == question
        {
            return Ok(answer.clone());
        }
        let began = Instant::now();
        let answer = look_up(&question)?;
        *self.0.lock() = Some((question, began, answer.clone()));
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_answer_is_shared_only_with_who_asked_the_same_before_it_was_looked_up() {
        let recent = Recent::default();
        let early = Instant::now() - Duration::from_millis(1);
        let mut during = early;
        let first = recent.since(early, "a", |_| {
            during = Instant::now();
            Ok(1)
        });
        assert_eq!(first.unwrap(), 1);
        assert_eq!(recent.since(early, "a", |_| Ok(2)).unwrap(), 1);
        assert_eq!(recent.since(during, "a", |_| Ok(3)).unwrap(), 3);
        assert_eq!(recent.since(early, "b", |_| Ok(4)).unwrap(), 4);
    }
}
