//! A list of steps, in which each message of a conversation stands once.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use crate::{Step, StepKind};

/// The steps of a run. A model is sent the whole conversation each time, so a step that `continues` an
/// earlier one holds only the messages that it adds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Steps(Vec<Step>);

/// A step, with all of its request.
pub struct WholeStep<'a> {
    pub step: &'a Step,
    /// The step that has the rest of the request: the first of those that this one continues.
    pub first: &'a Step,
    pub messages: Vec<&'a Value>,
}

fn own_messages(step: &Step) -> &[Value] {
    let messages = step.request["messages"].as_array();
    messages.map_or(&[], Vec::as_slice)
}

impl<'a> WholeStep<'a> {
    /// A step that continues none.
    fn of(step: &'a Step) -> Self {
        Self {
            step,
            first: step,
            messages: own_messages(step).iter().collect(),
        }
    }

    pub fn request(&self) -> Value {
        let Value::Object(fields) = &self.first.request else {
            return self.first.request.clone();
        };
        let field = |(name, value): (&String, &Value)| match value {
            Value::Array(_) if name == "messages" => {
                let messages = self.messages.iter().copied().cloned();
                (name.clone(), messages.collect())
            }
            _ => (name.clone(), value.clone()),
        };
        fields.iter().map(field).collect::<Map<_, _>>().into()
    }

    /// A step of its own, which continues none.
    pub fn to_step(&self) -> Step {
        self.with_request(self.request())
    }

    fn with_request(&self, request: Value) -> Step {
        let step = self.step;
        Step {
            by: step.by.clone(),
            headers: step.headers.clone(),
            parts: self.first.parts.clone(),
            meta: step.meta.clone(),
            ..Step::new(step.kind, request, step.response.clone())
        }
    }

    fn is_continued_by(&self, later: &WholeStep<'_>) -> bool {
        let requests = [self.first, later.first].map(|step| step.request.as_object());
        let [Some(own), Some(other)] = requests else {
            return false;
        };
        let is_same = |(a, b): (&&Value, &&Value)| std::ptr::eq(*a, *b) || a == b;
        self.messages.len() < later.messages.len()
            && own.len() == other.len()
            && self.step.meta.omitted_messages == later.step.meta.omitted_messages
            && self.first.parts == later.first.parts
            && own
                .iter()
                .all(|(key, value)| key == "messages" || other.get(key) == Some(value))
            && self.messages.iter().zip(&later.messages).all(is_same)
    }
}

impl Steps {
    /// Fails if a large value of a step is damaged. Whatever replays the steps must ask this first.
    pub fn check(&self) -> Result<(), String> {
        let mut parts = self.iter().flat_map(|step| step.parts.values());
        let checked = parts.try_for_each(|part| part.check());
        checked.map_err(|error| format!("a stored value of it is damaged ({error})"))
    }

    pub fn whole(&self, index: usize) -> WholeStep<'_> {
        let step = &self.0[index];
        let earlier = |step: &&Step| self.0.get(step.continues?);
        let chain: Vec<_> = std::iter::successors(Some(step), earlier).collect();
        let messages = chain.iter().rev().flat_map(|step| own_messages(step));
        WholeStep {
            step,
            first: chain.last().unwrap_or(&step),
            messages: messages.collect(),
        }
    }

    pub fn all_whole(&self) -> impl Iterator<Item = WholeStep<'_>> {
        (0..self.0.len()).map(|index| self.whole(index))
    }

    /// The last model step that `whole` continues, and how many messages that has.
    fn continued_by(&self, whole: &WholeStep<'_>) -> Option<(usize, usize)> {
        let is_model = |index: &usize| self.0[*index].kind == StepKind::Model;
        // A run of thousands of separate questions would otherwise compare each with all the others.
        const MOST_COMPARED: usize = 256;
        let earlier = (0..self.0.len()).rev().filter(is_model);
        earlier.take(MOST_COMPARED).find_map(|index| {
            let earlier = self.whole(index);
            let is_continued = earlier.is_continued_by(whole);
            is_continued.then_some((index, earlier.messages.len()))
        })
    }

    /// Adds a copy of `whole`, without the messages of the step that it continues.
    fn push(&mut self, whole: &WholeStep<'_>, continued: Option<(usize, usize)>) {
        self.0.push(match continued {
            Some((index, known)) => Step {
                continues: Some(index),
                parts: Default::default(),
                ..whole.with_request(json!({"messages": whole.messages[known..]}))
            },
            None => whole.to_step(),
        });
    }

    /// Adds `step`, which continues none, or replaces the step of the same id. Returns its index, or
    /// `None` if it is lasting and the list has it already.
    pub(crate) fn record(&mut self, step: Step) -> Option<usize> {
        let is_same = |known: &Step| {
            (known.kind, &known.request, &known.response, &known.parts)
                == (step.kind, &step.request, &step.response, &step.parts)
        };
        if step.kind.is_lasting() && self.0.iter().any(is_same) {
            return None;
        }
        let may_be_known = step.must_recur() || step.kind == StepKind::ClockAndRandom;
        let mut known = self.0.iter().map(|known| known.meta.id);
        let index = may_be_known.then(|| known.rposition(|id| id == step.meta.id));
        let index = index.flatten().unwrap_or(self.0.len());
        match step.kind {
            StepKind::Model => {
                let whole = WholeStep::of(&step);
                self.push(&whole, self.continued_by(&whole));
            }
            _ => self.put(index, step),
        }
        Some(index)
    }

    /// Replaces the step at `index`, or adds one at the end.
    pub(crate) fn put(&mut self, index: usize, mut step: Step) {
        let index = index.min(self.0.len());
        step.continues = step.continues.filter(|earlier| *earlier < index);
        match self.0.get_mut(index) {
            Some(known) => *known = step,
            None => self.0.push(step),
        }
    }

    /// The steps, to change anything but which they continue.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Step> {
        self.0.iter_mut()
    }
}

impl<'a> FromIterator<WholeStep<'a>> for Steps {
    fn from_iter<All: IntoIterator<Item = WholeStep<'a>>>(all: All) -> Self {
        let mut steps = Self::default();
        // The last model step mostly shares its messages with the next, which spares comparing them.
        let mut last: Option<(usize, WholeStep<'a>)> = None;
        for whole in all {
            if whole.step.kind != StepKind::Model {
                steps.push(&whole, None);
                continue;
            }
            let continued = match &last {
                Some((index, last)) if last.is_continued_by(&whole) => {
                    Some((*index, last.messages.len()))
                }
                _ => steps.continued_by(&whole),
            };
            steps.push(&whole, continued);
            last = Some((steps.len() - 1, whole));
        }
        steps
    }
}

impl std::ops::Deref for Steps {
    type Target = [Step];

    fn deref(&self) -> &[Step] {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Steps {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let steps = Vec::<Step>::deserialize(deserializer)?;
        let is_sound = |(index, step): (usize, &Step)| {
            let earlier = step.continues.map(|earlier| steps[..index].get(earlier));
            earlier.is_none_or(|step| step.is_some_and(|step| step.request["messages"].is_array()))
        };
        if !steps.iter().enumerate().all(is_sound) {
            let problem = "a `continues` names no earlier model call";
            return Err(serde::de::Error::custom(problem));
        }
        Ok(Self(steps))
    }
}
