//! Observers for tests.

use std::collections::HashMap;
use std::sync::{Arc, Barrier, Mutex};
use std::thread::{self, ThreadId};

use qgemm::profile::{self, Attachment, Observer, Phase, RangeEnd, RangeInfo};

/// Writes each thread's ranges as `name[inner[]]`, and marks as `name!`.
#[derive(Default)]
pub struct Journal(Mutex<HashMap<ThreadId, String>>);

impl Journal {
    pub fn attached() -> (Arc<Self>, Attachment) {
        let journal = Arc::new(Self::default());
        (journal.clone(), profile::attach(journal))
    }

    /// Removes this thread's text.
    pub fn mine(&self) -> String {
        self.0.lock().unwrap().remove(&thread::current().id()).unwrap_or_default()
    }

    /// Removes the text of every thread, which must be balanced.
    pub fn balanced(&self) -> Vec<String> {
        let texts: Vec<String> = self.0.lock().unwrap().drain().map(|(_, text)| text).collect();
        for text in &texts {
            let depth = text.chars().try_fold(0_usize, |depth, character| match character {
                '[' => Some(depth + 1),
                ']' => depth.checked_sub(1),
                _ => Some(depth),
            });
            assert_eq!(depth, Some(0), "{text}");
        }
        texts
    }

    fn write(&self, text: &str) {
        *self.0.lock().unwrap().entry(thread::current().id()).or_default() += text;
    }
}

impl Observer for Journal {
    fn begin(&self, range: &RangeInfo<'_>) {
        self.write(&format!("{}[", range.name()));
    }

    fn end(&self, _: &RangeEnd) {
        self.write("]");
    }

    fn mark(&self, name: &str) {
        self.write(&format!("{name}!"));
    }
}

struct OnBegin<F>(F);

impl<F: Fn(&RangeInfo<'_>) + Send + Sync> Observer for OnBegin<F> {
    fn begin(&self, range: &RangeInfo<'_>) {
        self.0(range);
    }

    fn end(&self, _: &RangeEnd) {}
}

pub fn on_begin(action: impl Fn(&RangeInfo<'_>) + Send + Sync + 'static) -> Attachment {
    profile::attach(Arc::new(OnBegin(action)))
}

/// Holds each worker at its first task until so many have one.
pub fn make_all_work(workers: usize) -> Attachment {
    let barrier = Barrier::new(workers);
    on_begin(move |range| {
        if range.phase() == Phase::Compute {
            barrier.wait();
        }
    })
}
