//! What a terminal would show. Viewers get this and not the program's bytes, so they can join at
//! any time, and no escape sequence of the program reaches their own terminal.

use std::num::NonZeroU16;

use vt100::{Callbacks, Parser};

const LINES_KEPT: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(NonZeroU16, NonZeroU16);

impl Size {
    /// Brought within what any real terminal has.
    pub fn new(rows: u32, columns: u32) -> Self {
        let within = |count: u32, most| {
            NonZeroU16::new(count.clamp(4, most) as u16).unwrap_or(NonZeroU16::MIN)
        };
        Self(within(rows, 200), within(columns, 500))
    }

    pub fn rows(self) -> u16 {
        self.0.get()
    }

    pub fn columns(self) -> u16 {
        self.1.get()
    }
}

impl Default for Size {
    fn default() -> Self {
        Self::new(32, 120)
    }
}

/// What a terminal answers by itself. Some programs wait for that before they draw anything.
#[derive(Default)]
struct Answers(String);

impl Callbacks for Answers {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        mark: Option<u8>,
        _: Option<u8>,
        numbers: &[&[u16]],
        action: char,
    ) {
        let (row, column) = screen.cursor_position();
        match (mark, numbers.first().and_then(|it| it.first()), action) {
            (None, Some(6), 'n') => self.0 += &format!("\x1b[{};{}R", row + 1, column + 1),
            (None, Some(5), 'n') => self.0 += "\x1b[0n",
            (None, _, 'c') => self.0 += "\x1b[?62;22c",
            _ => {}
        }
    }

    fn unhandled_osc(&mut self, _: &mut vt100::Screen, parts: &[&[u8]]) {
        match parts {
            [b"10", b"?"] => self.0 += "\x1b]10;rgb:e6e6/e6e6/e6e6\x1b\\",
            [b"11", b"?"] => self.0 += "\x1b]11;rgb:1111/1313/1717\x1b\\",
            _ => {}
        }
    }
}

pub struct Screen(Parser<Answers>);

impl Screen {
    pub fn new(Size(rows, columns): Size) -> Self {
        Self(Parser::new_with_callbacks(
            rows,
            columns,
            LINES_KEPT,
            Answers::default(),
        ))
    }

    /// From a [`Self::picture`].
    pub fn of_picture(size: Size, picture: &str) -> Self {
        let mut screen = Self::new(size);
        screen.show(picture.as_bytes());
        screen
    }

    /// Takes a program's output, and gives the answers to its questions.
    pub fn show(&mut self, bytes: &[u8]) -> String {
        self.0.process(bytes);
        std::mem::take(&mut self.0.callbacks_mut().0)
    }

    pub fn size(&self) -> Size {
        let (rows, columns) = self.cells().size();
        Size(rows, columns)
    }

    pub fn resize(&mut self, Size(rows, columns): Size) {
        self.0.screen_mut().set_size(rows, columns);
    }

    pub fn cells(&self) -> &vt100::Screen {
        self.0.screen()
    }

    /// The escape sequences that draw it on a blank terminal of its size.
    pub fn picture(&self) -> String {
        self.cells().state_formatted()
    }

    /// The lines that have scrolled away, then those on the screen.
    pub fn text(&mut self) -> String {
        let (size, screen) = (self.size(), self.0.screen_mut());
        let mut text = String::new();
        let mut back = screen.scrollback_len();
        loop {
            screen.set_scrollback(back);
            let count = match back {
                0 => size.rows().into(),
                _ => back.min(size.rows().into()),
            };
            for (row, line) in (0..).zip(screen.rows(0, size.columns()).take(count)) {
                match screen.row_wrapped(row) {
                    true => text += &line,
                    false => text.extend([line.trim_end(), "\n"]),
                }
            }
            if back == 0 {
                return text.trim_end().to_owned();
            }
            back -= count;
        }
    }
}
