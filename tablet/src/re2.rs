//! Compiles Bigtable's patterns: RE2 in Latin-1 mode, matched against the whole input.
//!
//! The `regex` crate speaks nearly the same language. Where the two read the same text
//! differently, this rewrites it, mostly by spelling a literal byte as `\xNN`.

use std::fmt::Write;

use regex::bytes::{Regex, RegexBuilder};
use tabella_proto::{Error, Result};

/// A compiled pattern may take this much memory, and its lazy automaton as much again.
const COMPILED_BYTES: usize = 2 << 20;

pub(crate) fn compile(pattern: &[u8]) -> Result<Regex> {
    let wrong = |problem: &str| {
        let pattern = pattern.escape_ascii().to_string();
        Error::invalid(format!("The pattern \"{pattern:.200}\" is not valid: {problem}"))
    };
    let translated = Translator { rest: pattern, out: String::new() }.run().map_err(wrong)?;
    (RegexBuilder::new(&format!(r"\A(?:{translated})\z")).unicode(false).octal(true))
        .size_limit(COMPILED_BYTES)
        .dfa_size_limit(COMPILED_BYTES)
        .build()
        .map_err(|error| {
            let explanation = error.to_string();
            wrong(explanation.lines().last().unwrap_or_default().trim_start_matches("error: "))
        })
}

type Step = std::result::Result<(), &'static str>;

struct Translator<'a> {
    rest: &'a [u8],
    out: String,
}

impl Translator<'_> {
    fn run(mut self) -> std::result::Result<String, &'static str> {
        // A stray `)` must not close the group that anchors the pattern.
        let mut depth = 0_usize;
        while let Some(byte) = self.next() {
            match byte {
                b'\\' if self.eat(b"C") => self.out.push_str("(?s:.)"),
                b'\\' if self.eat(b"Q") => self.quoted(),
                b'\\' => self.escape(false)?,
                b'[' => self.class()?,
                b'{' => self.repetition(),
                b'(' => {
                    depth += 1;
                    self.group()?;
                }
                b')' => {
                    depth = depth.checked_sub(1).ok_or("unexpected )")?;
                    self.out.push(')');
                }
                b'.' | b'*' | b'+' | b'?' | b'|' | b'^' | b'$' => self.out.push(byte.into()),
                _ => self.literal(byte),
            }
        }
        Ok(self.out)
    }

    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, prefix: &[u8]) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Copies the next `count` bytes, which are ASCII.
    fn copy(&mut self, count: usize) {
        let (copied, rest) = self.rest.split_at(count);
        self.out.extend(copied.iter().map(|&byte| char::from(byte)));
        self.rest = rest;
    }

    fn run_length(&self, from: usize, belongs: impl Fn(&u8) -> bool) -> usize {
        self.rest.iter().skip(from).take_while(|byte| belongs(byte)).count()
    }

    fn literal(&mut self, byte: u8) {
        // Writing to a string cannot fail.
        let _ = write!(self.out, r"\x{byte:02X}");
    }

    fn quoted(&mut self) {
        while !self.eat(br"\E") {
            let Some(byte) = self.next() else { return };
            self.literal(byte);
        }
    }

    fn escape(&mut self, in_class: bool) -> Step {
        match self.next().ok_or("it ends with a backslash")? {
            b'x' => self.hexadecimal()?,
            digit @ b'0'..=b'7' => {
                let count = self.run_length(0, |byte| (b'0'..=b'7').contains(byte)).min(2);
                (digit == b'0' || count > 0).then_some(()).ok_or("there are no backreferences")?;
                let digits = std::iter::once(&digit).chain(&self.rest[..count]);
                let code = digits.fold(0, |code, digit| code * 8 + u32::from(digit - b'0'));
                self.rest = &self.rest[count..];
                self.literal(code.try_into().map_err(|_| "an escape is above 255")?);
            }
            // Unlike the `regex` crate's, RE2's white space has no vertical tab.
            b's' => self.out.push_str(r"[\t\n\f\r ]"),
            b'S' => self.out.push_str(r"[^\t\n\f\r ]"),
            letter @ (b'd' | b'D' | b'w' | b'W' | b'a' | b'f' | b'n' | b'r' | b't' | b'v') => {
                self.out.extend(['\\', letter.into()]);
            }
            letter @ (b'A' | b'z' | b'b' | b'B') if !in_class => {
                self.out.extend(['\\', letter.into()])
            }
            b'p' | b'P' => return Err("Unicode classes are not supported"),
            byte if byte.is_ascii_alphanumeric() => return Err("it has an unknown escape"),
            byte => self.literal(byte),
        }
        Ok(())
    }

    fn hexadecimal(&mut self) -> Step {
        let braced = self.eat(b"{");
        let count = self.run_length(0, u8::is_ascii_hexdigit);
        let (digits, rest) = self.rest.split_at(if braced { count } else { count.min(2) });
        self.rest = rest;
        let is_whole = if braced { self.eat(b"}") } else { digits.len() == 2 };
        let byte =
            u8::from_str_radix(&String::from_utf8_lossy(digits), 16).ok().filter(|_| is_whole);
        self.literal(byte.ok_or(r"\x needs two hexadecimal digits")?);
        Ok(())
    }

    /// In RE2, classes do not nest and have no set operations.
    fn class(&mut self) -> Step {
        let opening = if self.eat(b"^") { "[^" } else { "[" };
        self.out.push_str(opening);
        let mut is_first = true;
        while std::mem::take(&mut is_first) || !self.eat(b"]") {
            let name = self.run_length(2, |byte| byte.is_ascii_lowercase() || *byte == b'^');
            if self.rest.starts_with(b"[:") && self.rest[2 + name..].starts_with(b":]") {
                self.copy(name + 4);
                continue;
            }
            let is_set = matches!(self.rest, [b'\\', letter, ..] if b"dDsSwW".contains(letter));
            self.class_member()?;
            if !is_set && !self.rest.starts_with(b"-]") && self.eat(b"-") {
                self.out.push('-');
                self.class_member()?;
            }
        }
        self.out.push(']');
        Ok(())
    }

    fn class_member(&mut self) -> Step {
        match self.next().ok_or("missing ]")? {
            b'\\' => self.escape(true)?,
            byte => self.literal(byte),
        }
        Ok(())
    }

    /// A brace that does not begin `{n}`, `{n,}` or `{n,m}` is a literal.
    fn repetition(&mut self) {
        let least = self.run_length(0, u8::is_ascii_digit);
        let comma = usize::from(self.rest.get(least) == Some(&b','));
        let length = least + comma + self.run_length(least + comma, u8::is_ascii_digit);
        if least > 0 && self.rest.get(length) == Some(&b'}') {
            self.out.push('{');
            self.copy(length + 1);
        } else {
            self.literal(b'{');
        }
    }

    /// Names mean nothing to a filter, and only RE2's flags get through.
    fn group(&mut self) -> Step {
        self.out.push('(');
        if self.eat(b"?P<") || self.eat(b"?<") {
            let name = self.run_length(0, |byte| byte.is_ascii_alphanumeric() || *byte == b'_');
            self.rest = &self.rest[name..];
            return (name > 0 && self.eat(b">")).then_some(()).ok_or("a group has a bad name");
        }
        if self.rest.starts_with(b"?") {
            let flags = 1 + self.run_length(1, |byte| b"imsU-".contains(byte));
            match self.rest.get(flags) {
                Some(b':') => self.copy(flags + 1),
                Some(b')') => self.copy(flags),
                _ => return Err("a group has an unknown flag"),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_patterns_as_re2_does() {
        let cases: &[(&[u8], &[u8], &[u8])] = &[
            (b"a|b", b"b", b"ab"),
            (b"a.c", b"a\xffc", b"a\nc"),
            (br"a\Cc", b"a\nc", b"ac"),
            (br"\Qa.*\E+", b"a.**", b"aaa"),
            (br"\Q(open", b"(open", b"open"),
            (b"\xe9+\\\xff", b"\xe9\xe9\xff", "é".as_bytes()),
            (br"\x00\x{e9}\101\0", b"\0\xe9A\0", b""),
            (b"a{,2}", b"a{,2}", b"aa"),
            (b"a{2}{x", b"aa{x", b"a{x"),
            (b"a{1,}b{1,2}", b"aaabb", b"abbb"),
            (b"[[a]+", b"[a", b"b"),
            (b"[]a-c-]+", b"]b-", b"d"),
            (b"[a&&b~~]+", b"a&~", b"c"),
            (br"[^\d-x]", b"\xff", b"-"),
            (b"[[:alpha:]_]+", b"a_", b"1"),
            (br"\<a\>", b"<a>", b"a"),
            (br"\s", b" ", b"\x0b"),
            (b"(?i)a b#", b"A B#", b"AB"),
            (b"(?P<n>a)(?s:.)", b"a\n", b"a"),
            (b"a$", b"a", b"a\n"),
        ];
        for (pattern, matching, other) in cases {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching), "{}", pattern.escape_ascii());
            assert!(!regex.is_match(other), "{}", pattern.escape_ascii());
        }
    }

    #[test]
    fn refuses_what_re2_refuses() {
        let patterns = r"a)|(b ( [a [z-a] * \ \1 \8 \y \x4 \x{100} \400 (?x)a (?u)a (?=a) (?<!a) (a{1000}){1000}";
        for pattern in patterns.split(' ') {
            assert!(compile(pattern.as_bytes()).is_err(), "{pattern}");
        }
    }

    #[test]
    fn no_pattern_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = b"\\[]{}()^-:,?*|<>PQECxsd019a\xff";
        let compiled = (0..5_000).filter(|_| {
            let length = random.usize(..9);
            let pattern: Vec<u8> =
                (0..length).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            compile(&pattern).is_ok()
        });
        assert!(compiled.count() > 1_000);
    }
}
