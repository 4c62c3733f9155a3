//! Cuts GQL into tokens.

use tabella_proto::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// A keyword or a name.
    Word(String),
    /// A name in backquotes.
    Quoted(String),
    String(String),
    Integer(i64),
    Double(f64),
    /// What follows an `@`.
    Binding(String),
    Symbol(&'static str),
    End,
}

const SYMBOLS: [&str; 12] = ["<=", ">=", "!=", "<", ">", "=", "(", ")", ",", ".", "*", "+"];

pub(super) fn error_at(text: &str, offset: usize, problem: &str) -> Error {
    let (line, before) = text[..offset].split('\n').enumerate().last().unwrap_or_default();
    Error::invalid(format!(
        "GQL, line {}, column {}: {problem}",
        line + 1,
        before.chars().count() + 1
    ))
}

/// Each token with its offset. The last is [`Token::End`].
pub(super) fn tokenize(text: &str) -> Result<Vec<(Token, usize)>> {
    let (mut rest, mut tokens) = (text.trim_start(), Vec::new());
    while !rest.is_empty() {
        let offset = text.len() - rest.len();
        let (token, length) =
            first_token(rest).map_err(|problem| error_at(text, offset, problem))?;
        tokens.push((token, offset));
        rest = rest[length..].trim_start();
    }
    tokens.push((Token::End, text.len()));
    Ok(tokens)
}

fn first_token(text: &str) -> Result<(Token, usize), &'static str> {
    let word = |text: &str| {
        text.find(|it: char| !(it.is_alphanumeric() || "_$".contains(it))).unwrap_or(text.len())
    };
    match text.as_bytes() {
        [quote @ (b'\'' | b'"' | b'`'), ..] => {
            let (contents, length) = unquote(text, char::from(*quote))?;
            Ok((
                if *quote == b'`' { Token::Quoted(contents) } else { Token::String(contents) },
                length,
            ))
        }
        [b'@', ..] => Ok((Token::Binding(text[1..=word(&text[1..])].into()), 1 + word(&text[1..]))),
        [b'0'..=b'9', ..] | [b'-' | b'.', b'0'..=b'9', ..] | [b'-', b'.', ..] => number(text),
        _ if word(text) > 0 => Ok((Token::Word(text[..word(text)].into()), word(text))),
        _ => SYMBOLS
            .into_iter()
            .find(|it| text.starts_with(it))
            .map(|it| (Token::Symbol(it), it.len()))
            .ok_or("unexpected character"),
    }
}

fn number(text: &str) -> Result<(Token, usize), &'static str> {
    let goes_on = |pair: &&[u8]| {
        matches!(pair, [_, b'0'..=b'9' | b'.' | b'e' | b'E'] | [b'e' | b'E', b'+' | b'-'])
    };
    let digits = &text[..=text.as_bytes().windows(2).take_while(goes_on).count()];
    let token = match digits.contains(['.', 'e', 'E']) {
        true => Token::Double(digits.parse().map_err(|_| "the number is malformed")?),
        false => Token::Integer(digits.parse().map_err(|_| "the integer does not fit in 64 bits")?),
    };
    Ok((token, digits.len()))
}

fn unquote(text: &str, quote: char) -> Result<(String, usize), &'static str> {
    let (mut contents, mut characters) = (String::new(), text.char_indices().skip(1).peekable());
    while let Some((offset, character)) = characters.next() {
        contents.push(match character {
            '\\' => match characters.next().map(|(_, escaped)| escaped) {
                Some('n') => '\n',
                Some('r') => '\r',
                Some('t') => '\t',
                Some('b') => '\u{8}',
                Some('Z') => '\u{1a}',
                Some('0') => '\0',
                Some(itself @ ('\\' | '\'' | '"' | '`')) => itself,
                _ => return Err("the string has an unknown escape"),
            },
            _ if character == quote && characters.next_if(|(_, next)| *next == quote).is_none() => {
                return Ok((contents, offset + 1));
            }
            _ => character,
        });
    }
    Err("the quote is never closed")
}
