//! How Rust values are kept in columns, whichever database holds them.

use std::borrow::Cow;
use std::iter::zip;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Integer,
    Real,
    Text,
    Bytes,
}

#[derive(Clone, Debug)]
pub(crate) enum Cell<'a> {
    /// A null with its column's type, which PostgreSQL needs for a parameter.
    Null(Type),
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl Cell<'_> {
    pub fn kind(&self) -> Type {
        match self {
            Self::Null(kind) => *kind,
            Self::Integer(_) => Type::Integer,
            Self::Real(_) => Type::Real,
            Self::Text(_) => Type::Text,
            Self::Bytes(_) => Type::Bytes,
        }
    }
}

/// The values of `?1`, `?2` and so on.
macro_rules! params {
    ($($value:expr),* $(,)?) => {
        &[$($crate::columns::ToCell::to_cell(&$value)?),*]
    };
}
pub(crate) use params;

pub(crate) struct Row<'a> {
    pub names: &'a [String],
    pub cells: Vec<Cell<'a>>,
}

impl Row<'_> {
    pub fn get<T: FromCell>(&self, name: &str) -> Result<T> {
        let found = zip(self.names, &self.cells).find(|(known, _)| *known == name);
        let read = found.map_or(Err("it is missing".into()), |(_, cell)| T::from_cell(cell));
        read.map_err(|reason| Error::Value(format!("column {name}: {reason}")))
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.get(name).map(|Json(value)| value)
    }

    pub fn variant<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.get(name).map(|VariantName(value)| value)
    }
}

pub(crate) trait ToCell {
    const TYPE: Type;
    fn to_cell(&self) -> Result<Cell<'_>>;
}

type Read<T> = Result<T, Box<dyn std::error::Error>>;

pub(crate) trait FromCell: Sized {
    fn from_cell(cell: &Cell<'_>) -> Read<Self>;
}

macro_rules! to_cell {
    ($type:ty => $variant:ident, |$value:ident| $convert:expr) => {
        impl ToCell for $type {
            const TYPE: Type = Type::$variant;
            fn to_cell(&self) -> Result<Cell<'_>> {
                let $value = self;
                Ok(Cell::$variant($convert))
            }
        }
    };
}

to_cell!(i64 => Integer, |number| *number);
to_cell!(u32 => Integer, |number| (*number).into());
to_cell!(bool => Integer, |flag| (*flag).into());
to_cell!(Timestamp => Integer, |time| time.as_microsecond());
to_cell!(Count => Integer, |count| count.0.min(u32::MAX.into()).cast_signed());
to_cell!(f64 => Real, |number| *number);
to_cell!(str => Text, |text| text.into());
to_cell!(String => Text, |text| text.into());
to_cell!(Vec<u8> => Bytes, |bytes| bytes.into());
to_cell!([u8] => Bytes, |bytes| bytes.into());

macro_rules! from_cell {
    ($variant:ident => $type:ty, |$value:ident| $convert:expr) => {
        impl FromCell for $type {
            fn from_cell(cell: &Cell<'_>) -> Read<Self> {
                match cell {
                    Cell::$variant($value) => Ok($convert),
                    _ => Err(WRONG_TYPE.into()),
                }
            }
        }
    };
}

const WRONG_TYPE: &str = "it has the wrong type";

from_cell!(Integer => i64, |number| *number);
from_cell!(Integer => u32, |number| (*number).try_into()?);
from_cell!(Integer => u64, |number| number.unsigned_abs());
from_cell!(Integer => bool, |number| *number != 0);
from_cell!(Integer => Timestamp, |number| Timestamp::from_microsecond(*number)?);
from_cell!(Real => f64, |number| *number);
from_cell!(Text => String, |text| text.as_ref().to_owned());
from_cell!(Bytes => Vec<u8>, |bytes| bytes.to_vec());

impl<T: ToCell + ?Sized> ToCell for &T {
    const TYPE: Type = T::TYPE;
    fn to_cell(&self) -> Result<Cell<'_>> {
        T::to_cell(self)
    }
}

impl<T: ToCell> ToCell for Option<T> {
    const TYPE: Type = T::TYPE;
    fn to_cell(&self) -> Result<Cell<'_>> {
        self.as_ref().map_or(Ok(Cell::Null(T::TYPE)), T::to_cell)
    }
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: &Cell<'_>) -> Read<Self> {
        match cell {
            Cell::Null(_) => Ok(None),
            _ => T::from_cell(cell).map(Some),
        }
    }
}

/// A count of tokens. Servers may report any number, so it is capped where sums cannot overflow.
pub(crate) struct Count(pub u64);

pub(crate) struct Json<T>(pub T);

impl<T: Serialize> ToCell for Json<T> {
    const TYPE: Type = Type::Text;
    fn to_cell(&self) -> Result<Cell<'_>> {
        let text = serde_json::to_string(&self.0).map_err(unwritable)?;
        Ok(Cell::Text(text.into()))
    }
}

impl<T: DeserializeOwned> FromCell for Json<T> {
    fn from_cell(cell: &Cell<'_>) -> Read<Self> {
        Ok(Self(read_json(text_of(cell)?)?))
    }
}

fn read_json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let mut reader = serde_json::Deserializer::from_str(text);
    // A trace wraps a few levels around values that may be as deep as the parser's limit.
    reader.disable_recursion_limit();
    T::deserialize(&mut reader)
}

pub(crate) fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    read_json(text).map_err(unwritable)
}

/// An enum as its variant's serialised name.
pub(crate) struct VariantName<T>(pub T);

impl<T: Serialize> ToCell for VariantName<T> {
    const TYPE: Type = Type::Text;
    fn to_cell(&self) -> Result<Cell<'_>> {
        let word = serde_json::to_value(&self.0).map_err(unwritable)?;
        let word = toolmill_text::plain_text(&word).to_string();
        Ok(Cell::Text(word.into()))
    }
}

impl<T: DeserializeOwned> FromCell for VariantName<T> {
    fn from_cell(cell: &Cell<'_>) -> Read<Self> {
        let word: Result<_, serde::de::value::Error> =
            T::deserialize(text_of(cell)?.into_deserializer());
        Ok(Self(word?))
    }
}

fn text_of<'a>(cell: &'a Cell<'_>) -> Read<&'a str> {
    match cell {
        Cell::Text(text) => Ok(text),
        _ => Err(WRONG_TYPE.into()),
    }
}

pub(crate) fn unwritable(error: impl ToString) -> Error {
    Error::Value(error.to_string())
}
