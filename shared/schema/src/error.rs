//! What is wrong with a schema or with some data, in one line of bounded length.

use std::fmt;

/// Names and values in a message are the user's, of any length.
const TEXT_CHARS_MAX: usize = 400;

/// Why a schema can't be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SchemaError {
    message: String,
    /// The reference that the schema needs and was not given, if that is the fault.
    pub(crate) missing: Option<String>,
}

impl SchemaError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { message: one_line(&message.to_string()), missing: None }
    }

    pub(crate) fn missing(name: &str, message: impl fmt::Display) -> Self {
        Self { missing: Some(name.to_owned()), ..Self::new(message) }
    }

    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self { missing: self.missing, ..Self::new(format_args!("{place}: {}", self.message)) }
    }
}

/// Why some data does not fit a schema.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Invalid(Box<Fault>);

/// Boxed, so that the walkers' results fit in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Fault {
    field: String,
    problem: String,
}

impl Invalid {
    #[cold]
    pub fn new(problem: impl fmt::Display) -> Self {
        Self(Box::new(Fault { field: String::new(), problem: one_line(&problem.to_string()) }))
    }

    /// Such as `items[2].price`. Empty if the fault lies with the data as a whole.
    pub fn field(&self) -> &str {
        &self.0.field
    }

    pub fn problem(&self) -> &str {
        &self.0.problem
    }

    #[cold]
    pub fn in_field(mut self, name: &str) -> Self {
        let dot = if self.0.field.is_empty() || self.0.field.starts_with('[') { "" } else { "." };
        self.0.field = one_line(&format!("{}{dot}{}", one_line(name), self.0.field));
        self
    }

    #[cold]
    pub fn in_item(self, index: impl fmt::Display) -> Self {
        self.in_field(&format!("[{index}]"))
    }

    #[cold]
    pub fn too_deep() -> Self {
        Self::new(format_args!("it nests more than {} levels deep", crate::DEPTH_MAX))
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field() {
            "" => formatter.write_str(self.problem()),
            field => write!(formatter, "field {field}: {}", self.problem()),
        }
    }
}

pub(crate) fn one_line(text: &str) -> String {
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut line: String = chars.by_ref().take(TEXT_CHARS_MAX).collect();
    line.extend(chars.next().map(|_| '…'));
    line
}
