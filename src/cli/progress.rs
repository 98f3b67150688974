//! Shows slow work on stderr: as a bar in a terminal, and as a few lines in a log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use toolmill_text::human_bytes;

use super::output::tell;
use super::style::safe;

/// A log leaves out work on fewer bytes, such as a model's small files, since it ends in moments.
const SMALLEST_LOGGED: u64 = 32 << 20;

/// The least time between two lines about one task.
const QUIET_TIME: Duration = Duration::from_secs(30);

/// How far a task has come.
#[derive(Clone, Copy)]
pub struct TaskProgress<'a> {
    pub task: &'a str,
    pub done: u64,
    pub total: u64,
    /// Whether the counts are bytes.
    pub bytes: bool,
}

#[derive(Default)]
pub struct ProgressView {
    /// The bar, and the task that it shows.
    bar: Option<(String, ProgressBar)>,
    log: ProgressLog,
}

impl ProgressView {
    pub fn advance(&mut self, progress: TaskProgress) {
        if !ProgressDrawTarget::stderr().is_hidden() {
            self.draw(progress);
        } else if let Some(line) = self.log.line_for(progress, Instant::now()) {
            tell(&safe(&line));
        }
    }

    /// Writes a line to stderr, above the bar if there is one.
    pub fn tell(&self, line: &str) {
        match &self.bar {
            Some((_, bar)) => bar.suspend(|| tell(line)),
            None => tell(line),
        }
    }

    fn draw(&mut self, progress: TaskProgress) {
        let has_ended = progress.done >= progress.total;
        // A model may be downloaded while tests run, and each task has its own total.
        let is_stale = |(task, _): &mut (String, _)| has_ended || task != progress.task;
        if let Some((_, bar)) = self.bar.take_if(is_stale) {
            bar.finish_and_clear();
        }
        if !has_ended {
            let start = || (progress.task.to_owned(), new_bar(progress));
            let (_, bar) = self.bar.get_or_insert_with(start);
            bar.set_position(progress.done);
        }
    }
}

fn new_bar(progress: TaskProgress) -> ProgressBar {
    let counts = if progress.bytes {
        "{bytes}/{total_bytes} {eta}"
    } else {
        "{percent}%"
    };
    let style = ProgressStyle::with_template(&format!("{{msg}} {{bar:30}} {counts}"));
    ProgressBar::new(progress.total)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(safe(progress.task))
        .with_position(progress.done)
}

/// Chooses a log's lines: one when a large task starts, and one for each quarter if it is slow.
#[derive(Default)]
struct ProgressLog {
    /// For each task under way, the quarter that its last line was in, and that line's time.
    last_lines: HashMap<String, (u128, Instant)>,
}

impl ProgressLog {
    fn line_for(&mut self, progress: TaskProgress, now: Instant) -> Option<String> {
        let TaskProgress {
            task,
            done,
            total,
            bytes,
        } = progress;
        if !bytes || total < SMALLEST_LOGGED || done >= total {
            self.last_lines.remove(task);
            return None;
        }
        let percent = u128::from(done) * 100 / u128::from(total);
        let quarter = percent / 25;
        let line = match self.last_lines.get(task) {
            None => format!("{task} ({})", human_bytes(total)),
            Some(&(last, at)) if quarter > last && now - at >= QUIET_TIME => {
                format!("{task}: {percent}%")
            }
            Some(_) => return None,
        };
        self.last_lines.insert(task.to_owned(), (quarter, now));
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEIGHTS: u64 = 800 << 20;

    /// The lines for tasks that each report every percent, with `pause` between two reports.
    fn logged(tasks: &[(&str, u64, bool)], pause: Duration) -> Vec<String> {
        let mut log = ProgressLog::default();
        let mut now = Instant::now();
        let mut lines = Vec::new();
        for &(task, total, bytes) in tasks {
            for percent in 0..=100 {
                let progress = TaskProgress {
                    task,
                    done: total * percent / 100,
                    total,
                    bytes,
                };
                // A test run reports its own progress in between.
                let testing = TaskProgress {
                    task: "Testing",
                    done: percent,
                    total: 100,
                    bytes: false,
                };
                lines.extend(log.line_for(progress, now));
                lines.extend(log.line_for(testing, now));
                now += pause;
            }
        }
        lines
    }

    #[test]
    fn a_models_first_use_logs_one_line_for_each_large_task() {
        let tasks = [
            ("Downloading config.json", 900, true),
            ("Downloading tokenizer.json", 7 << 20, true),
            ("Verifying tokenizer.json", 7 << 20, true),
            ("Downloading model.safetensors", WEIGHTS, true),
            ("Verifying model.safetensors", WEIGHTS, true),
            ("Quantising the model", WEIGHTS, true),
            ("Reading the prompt", 1000, false),
        ];
        let size = human_bytes(WEIGHTS);
        assert_eq!(
            logged(&tasks, Duration::from_millis(200)),
            [
                format!("Downloading model.safetensors ({size})"),
                format!("Verifying model.safetensors ({size})"),
                format!("Quantising the model ({size})"),
            ]
        );
    }

    #[test]
    fn however_slow_a_download_is_it_logs_only_its_quarters() {
        let lines = logged(&[("Downloading", WEIGHTS, true)], Duration::from_secs(600));
        assert_eq!(
            lines[1..],
            ["Downloading: 25%", "Downloading: 50%", "Downloading: 75%"]
        );
    }

    #[test]
    fn a_second_models_file_of_the_same_name_is_logged_too() {
        let tasks = [("Downloading", WEIGHTS, true); 2];
        assert_eq!(logged(&tasks, Duration::ZERO).len(), 2);
    }
}
