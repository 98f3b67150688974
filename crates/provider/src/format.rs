/// A wire format. Many providers and servers share each one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    OpenAiChat,
    OpenAiResponses,
    Anthropic,
    Gemini,
}

impl Format {
    /// The values of `reasoning_effort` that the format has. A model may take only some of them.
    pub fn effort_levels(self) -> &'static [&'static str] {
        match self {
            Self::OpenAiChat | Self::OpenAiResponses => {
                &["none", "minimal", "low", "medium", "high", "xhigh", "max"]
            }
            Self::Anthropic => &["low", "medium", "high", "xhigh", "max"],
            Self::Gemini => &["minimal", "low", "medium", "high", "xhigh"],
        }
    }

    /// How many tools the format's own provider takes in one request, where that is limited.
    pub fn most_tools(self) -> Option<usize> {
        (self == Self::OpenAiChat).then_some(128)
    }

    /// The format's `kind` in tm.yaml.
    pub fn kind(self) -> &'static str {
        match self {
            Self::OpenAiChat => "openai-chat",
            Self::OpenAiResponses => "openai",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
        }
    }
}
