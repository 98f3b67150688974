//! The files of a request. A body has a mark for each until it is written, so that no JSON value holds a copy.

use std::hash::{BuildHasher, RandomState};

use serde_json::Value;
use toolmill_trace::{Attachment, Message, Role};

use crate::ModelError;

/// Which files of a conversation a request carries.
pub(crate) struct RequestFiles<'a> {
    messages: &'a [Message],
    /// No message can have this text, since nobody knows it beforehand.
    mark: String,
    /// Whether the provider has refused the request with the files of tools in it.
    omits_those_of_tools: bool,
}

impl<'a> RequestFiles<'a> {
    pub fn new(messages: &'a [Message]) -> Self {
        Self {
            messages,
            mark: format!("<file {:x}>", RandomState::new().hash_one(0)),
            omits_those_of_tools: false,
        }
    }

    fn may_show(&self, message: &Message) -> bool {
        message.role != Role::Tool || !self.omits_those_of_tools
    }

    /// The files of `message` that the model gets.
    pub fn of<'m>(&self, message: &'m Message) -> impl Iterator<Item = &'m Attachment> + use<'m> {
        let may_show = self.may_show(message);
        let files = message.files.iter();
        files.filter(move |file| may_show && !file.withheld)
    }

    /// The text of `message`, with a label for each of its files.
    pub fn text(&self, message: &Message) -> String {
        message.labelled_text(self.may_show(message))
    }

    fn all(&self) -> impl Iterator<Item = &'a Attachment> {
        self.messages.iter().flat_map(|message| self.of(message))
    }

    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    /// Leaves the files of tools out from now on. False if there were none.
    pub fn omit_those_of_tools(&mut self) -> bool {
        let before = self.all().count();
        self.omits_those_of_tools = true;
        self.all().count() < before
    }

    /// What stands for the base64 of `file` in a body.
    pub fn base64(&self, file: &Attachment) -> String {
        format!("{0}{1}{0}", self.mark, file.hash)
    }

    pub fn data_url(&self, file: &Attachment) -> String {
        format!("data:{};base64,{}", file.content_type, self.base64(file))
    }

    /// The text of `body`, with each file in its place.
    pub fn write(&self, body: &Value) -> Result<String, ModelError> {
        let marked = body.to_string();
        if self.is_empty() {
            return Ok(marked);
        }
        let of_files: usize = self.all().map(|file| file.size.div_ceil(3) * 4).sum();
        let mut text = String::with_capacity(marked.len() + of_files);
        for (index, piece) in marked.split(&self.mark).enumerate() {
            match self.all().find(|file| index % 2 == 1 && file.hash == piece) {
                Some(file) => text += &file.base64().map_err(ModelError::new)?,
                None => text += piece,
            }
        }
        Ok(text)
    }
}

/// What comes before a tool's file where that has to stand among the user's words.
pub(crate) fn caption(file: &Attachment) -> String {
    format!(
        "The file {}, which is part of a tool's result and not from the user:",
        file.reference()
    )
}

/// The name of a PDF for OpenAI, which tells a file's type by its ending.
pub(crate) fn pdf_name(file: &Attachment) -> String {
    format!("{}.pdf", file.name.trim_end_matches(".pdf"))
}
