//! The retail tasks of tau2-bench against a fake with state. The workspace, the cases and the model
//! are those of `checks/retail`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use crate::program::{Contender, Program, Running, Timings, race};
use crate::report::{at_most, line, table};
use crate::stage::Stage;
use crate::{Result, require};

pub const NO_DATA: &str = "`retail` needs TM_RETAIL_DATA: the folder with db.json and tasks.json \
                           of tau2-bench's retail domain.";
const TASKS: usize = 114;
/// How often each case runs in the longer suite of calls by key.
const REPEATS: usize = 5;

struct Shop<'a> {
    stage: &'a Stage,
    data: &'a Path,
    model_url: String,
    _model: Running,
}

/// A workspace whose cases are recorded.
struct Suite {
    live: Program,
    replayed: Program,
    cases: usize,
    calls: f64,
}

impl<'a> Shop<'a> {
    fn start(stage: &'a Stage, data: &'a Path) -> Result<Self> {
        let mut command = stage.retail_script("model.py").command();
        let mut model = Running(command.stdout(Stdio::piped()).spawn()?);
        let stdout = model.0.stdout.take().ok_or("The model has no output.")?;
        let first_line = BufReader::new(stdout).lines().next();
        Ok(Self {
            stage,
            data,
            model_url: first_line.ok_or("The scripted model did not start.")??,
            _model: model,
        })
    }

    /// `options` are those of suite.py.
    fn record(&self, name: &str, options: &str) -> Result<Suite> {
        let (folder, cases) = (self.stage.path(name), self.stage.scaled(TASKS));
        let mut generator = self.stage.retail_script("suite.py");
        let paths = [&folder, self.data].map(|path| path.display().to_string());
        generator.args.extend(paths);
        let options = format!("--tasks {cases} {options}");
        let options = options.split_whitespace().map(str::to_owned);
        generator.args.extend(options);
        let calls = generator.json()?["calls"].as_f64();
        let tm = |args| Program {
            mock_url: self.model_url.clone(),
            ..self.stage.tm(&folder, args)
        };
        tm("test --record").run()?;
        Ok(Suite {
            live: tm("test --live"),
            replayed: tm("test --replay"),
            cases,
            calls: calls.ok_or("suite.py did not count the calls.")?,
        })
    }

    fn contender(&self, name: &str, program: Program, cases: usize) -> Contender<'a> {
        Contender {
            name: name.to_owned(),
            program,
            rounds: self.stage.scaled(3),
            // Each case expects its calls, and the state that they leave.
            check: Box::new(move |printed| {
                let summary = format!("{cases} passed, 0 failed");
                let has_all = printed.lines().any(|line| line.starts_with(&summary));
                require(has_all, || format!("not {summary}: {printed:.2000}"))
            }),
        }
    }

    /// Gives the timings of the tasks, live and replayed.
    fn tasks(&self, times: usize) -> Result<[Timings; 2]> {
        let suite = self.record(&format!("retail-{times}"), &format!("--times {times}"))?;
        let contender = |mode, program| {
            let name = format!("{mode}, {times} × the database");
            self.contender(&name, program, suite.cases)
        };
        race([
            contender("Live", suite.live),
            contender("Replayed", suite.replayed),
        ])
    }

    /// Gives the milliseconds of a call by key, for each size. Reading the database takes longer as
    /// it grows, so this is the time that further runs of the same cases add.
    fn calls_by_key(&self, sizes: [usize; 2]) -> Result<[f64; 2]> {
        let mut calls = 0.0;
        let mut contender = |times, repeat| -> Result<_> {
            let options = format!("--by-key --times {times} --repeat {repeat}");
            let suite = self.record(&format!("retail-keys-{times}-{repeat}"), &options)?;
            calls = suite.calls;
            let name = format!("{repeat} × each case, {times} × the database");
            Ok(self.contender(&name, suite.replayed, suite.cases))
        };
        let timings = race([
            contender(sizes[0], 1)?,
            contender(sizes[0], REPEATS)?,
            contender(sizes[1], 1)?,
            contender(sizes[1], REPEATS)?,
        ])?;
        table("Only the calls by key, replayed", &timings)?;
        // `same_state_as` makes each call a second time.
        let further_calls = 2.0 * calls * (REPEATS - 1) as f64;
        let [short, long, large_short, large_long] = timings.map(|it| it.median());
        Ok([long - short, large_long - large_short].map(|added| added / further_calls))
    }
}

pub fn measure(stage: &Stage, data: &Path, only_usual_size: bool) -> Result {
    let data = data.canonicalize().map_err(|error| {
        let folder = data.display();
        format!("{folder}: {error}. {NO_DATA}")
    })?;
    let shop = Shop::start(stage, &data)?;
    let usual = shop.tasks(1)?;
    table("The retail tasks", &usual)?;
    for (mode, timings) in ["Live", "Replayed"].into_iter().zip(&usual) {
        at_most(&format!("{mode}, seconds"), timings.median() / 1000.0, 3.0)?;
        at_most(&format!("{mode}, MiB"), timings.memory, 200.0)?;
    }
    if only_usual_size {
        return Ok(());
    }

    // Even a rehearsal multiplies the database.
    let times = stage.scaled(10).max(2);
    table("The same on a larger database", &shop.tasks(times)?)?;
    let [usual, large] = shop.calls_by_key([1, times])?;
    line(&format!(
        "- A call by key: {usual:.3} ms, and {large:.3} ms on the larger database"
    ))?;
    let what = "A call by key on the larger database, times the usual";
    at_most(what, large / usual, crate::growth::FLAT)
}
