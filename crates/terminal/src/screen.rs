//! What a terminal would show. Viewers get this and not the program's bytes, so they can join at
//! any time, and no escape sequence of the program reaches their own terminal.

use std::num::NonZeroU16;

use vt100::{Callbacks, Parser};

const LINES_KEPT: usize = 2000;

/// A terminal's rows and columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(NonZeroU16, NonZeroU16);

impl Size {
    /// Makes a size, clamped to what real terminals have.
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
struct QueryReplies(String);

impl Callbacks for QueryReplies {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        mark: Option<u8>,
        _: Option<u8>,
        numbers: &[&[u16]],
        action: char,
    ) {
        let (row, column) = screen.cursor_position();
        match (
            mark,
            numbers.first().and_then(|parts| parts.first()),
            action,
        ) {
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

/// A terminal emulator's screen, with its scrollback.
pub struct Screen(Parser<QueryReplies>);

impl Screen {
    pub fn new(Size(rows, columns): Size) -> Self {
        let parser = Parser::new_with_callbacks(rows, columns, LINES_KEPT, QueryReplies::default());
        Self(parser)
    }

    /// Rebuilds a screen from a [`Self::picture`].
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

    /// Resizes and wraps the lines anew, where a plain resize would cut them. `redact` sees them first.
    pub fn resize(&mut self, size: Size, redact: impl Fn(&str) -> String) {
        let text = self.text();
        let redacted = Some(redact(&text)).filter(|redacted| *redacted != text);
        // A program that has the whole screen draws it again.
        if self.cells().alternate_screen() {
            self.0.screen_mut().set_size(size.0, size.1);
            self.show(if redacted.is_some() { b"\x1b[2J" } else { b"" });
            return;
        }
        let lines = redacted
            .unwrap_or_else(|| self.scrolled_away() + &self.cells().contents_formatted_basic());
        let old = self.cells();
        let (row, column) = old.cursor_position();
        let rows = (0_u16..).zip(old.rows(0, self.size().columns()));
        let last = rows
            .filter(|(_, line)| !line.trim().is_empty())
            .last()
            .map_or(0, |(row, _)| row);
        let mut drawing = lines.trim_end().replace('\n', "\r\n");
        drawing += &match last.checked_sub(row) {
            Some(0) => String::new(),
            Some(above) => format!("\x1b[{above}A"),
            None => "\r\n".repeat((row - last).into()),
        };
        let is_continuation = row > 0 && old.row_wrapped(row - 1);
        if column < size.columns() && !is_continuation {
            drawing += &format!("\x1b[{}G", column + 1);
        }
        drawing += if old.hide_cursor() { "\x1b[?25l" } else { "" };
        drawing += &old.attributes_formatted();
        drawing += &old.input_mode_formatted();
        *self = Self::of_picture(size, &drawing);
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
        let text = self.scrolled_away() + &self.top_rows(usize::MAX);
        text.trim_end().to_owned()
    }

    fn scrolled_away(&mut self) -> String {
        let mut text = String::new();
        let mut back = self.cells().scrollback_len();
        while back > 0 {
            self.0.screen_mut().set_scrollback(back);
            let count = back.min(self.size().rows().into());
            text += &self.top_rows(count);
            back -= count;
        }
        self.0.screen_mut().set_scrollback(0);
        text
    }

    fn top_rows(&self, count: usize) -> String {
        let rows = (0..).zip(self.cells().rows(0, self.size().columns()).take(count));
        let ended = rows.map(|(row, line)| {
            if self.cells().row_wrapped(row) {
                line
            } else {
                format!("{}\n", line.trim_end())
            }
        });
        ended.collect()
    }
}
