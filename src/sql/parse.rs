//! Turns SQL into a syntax tree. The limits are checked on the tokens, before anything recurses.

use std::ops::Range;

use sqlparser::ast::Query;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::{Problem, Result, refuse, unsupported};
use crate::model::limits;

/// Parentheses, `CASE`s and prefix operators within each other.
const MAX_NESTING: usize = 24;
/// Tokens that add to the depth of the tree. An operator and its operand are two.
const MAX_CHAIN: usize = 400;

const UNSUPPORTED: [Keyword; 12] = [
    Keyword::UNION,
    Keyword::INTERSECT,
    Keyword::EXCEPT,
    Keyword::MATCH_RECOGNIZE,
    Keyword::LATERAL,
    Keyword::UNNEST,
    Keyword::TABLESAMPLE,
    Keyword::ROLLUP,
    Keyword::CUBE,
    Keyword::GROUPING,
    Keyword::EXISTS,
    Keyword::SYSTEM_TIME,
];

/// The name that `PARTITION BY` gets as an argument of `SESSION`.
pub(super) const PARTITION: &str = "PARTITION";

#[derive(Debug)]
struct Flink;

impl Dialect for Flink {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || "_$".contains(character)
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }
}

/// The bytes of the text that a span covers. One without a position stands for the end.
pub(super) fn bytes_of(sql: &str, span: Span) -> Range<usize> {
    let offset = |Location { line, column }: Location| {
        let Some(lines_before) = (line as usize).checked_sub(1) else { return sql.trim_end().len() };
        let start: usize = sql.split_inclusive('\n').take(lines_before).map(str::len).sum();
        let before = sql[start..].chars().take((column as usize).saturating_sub(1));
        start + before.map(char::len_utf8).sum::<usize>()
    };
    offset(span.start)..offset(span.end).max(offset(span.start))
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

fn check(token: &TokenWithSpan) -> Result<()> {
    match &token.token {
        Token::Word(word) if word.quote_style == Some('"') => {
            refuse(token.span, "text goes in single quotes, and a column's name in backticks")
        }
        Token::Word(word) if UNSUPPORTED.contains(&word.keyword) => unsupported(token.span, word.value.to_uppercase()),
        Token::DoubleEq => refuse(token.span, "to compare, SQL has a single `=`"),
        Token::Char('‘' | '’' | '“' | '”') => {
            refuse(token.span, "this is a typographic quote; write ' in its place")
        }
        _ => Ok(()),
    }
}

fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    // For each open parenthesis or `CASE`, the tokens of the expression that it is in.
    let mut outer = Vec::new();
    let mut chain = 0;
    let mut prefixes = 0;
    for TokenWithSpan { token, span } in tokens {
        match (token, keyword(token)) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                outer.push(std::mem::take(&mut chain) + 1)
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, Keyword::END) => {
                chain = outer.pop().unwrap_or(chain)
            }
            (Token::Comma, _) | (_, Keyword::WHEN) => chain = 0,
            _ => chain += 1,
        }
        let is_prefix =
            matches!(token, Token::Minus | Token::Plus) || matches!(keyword(token), Keyword::NOT | Keyword::INTERVAL);
        prefixes = if is_prefix { prefixes + 1 } else { 0 };
        if outer.len() + prefixes > MAX_NESTING {
            return refuse(*span, format!("this is nested over {MAX_NESTING} deep"));
        }
        if chain + outer.iter().sum::<usize>() > MAX_CHAIN {
            return refuse(*span, "this expression is too long; for many values of one column, use IN (…)");
        }
    }
    Ok(())
}

/// The parser takes neither `TABLE plant` nor `PARTITION BY` as an argument. The first loses its keyword, and the
/// second becomes a named argument.
fn rewrite_window_arguments(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut rewritten: Vec<TokenWithSpan> = Vec::new();
    // For each open parenthesis, whether it has the arguments of a window.
    let mut open = Vec::new();
    for token in tokens {
        let previous = rewritten.last().map(|previous| &previous.token);
        let is_in_window = open.last() == Some(&true);
        match (&token.token, previous) {
            (Token::LParen, Some(Token::Word(name))) => open.push(super::window::is_window_function(&name.value)),
            (Token::LParen, _) => open.push(false),
            (Token::RParen, _) => _ = open.pop(),
            (word, _) if is_in_window && keyword(word) == Keyword::TABLE => continue,
            (word, Some(previous))
                if is_in_window && (keyword(previous), keyword(word)) == (Keyword::PARTITION, Keyword::BY) =>
            {
                rewritten.pop();
                let named = [Token::Comma, Token::make_word(PARTITION, Some('`')), Token::RArrow];
                rewritten.extend(named.map(|new| TokenWithSpan::new(new, token.span)));
                continue;
            }
            _ => {}
        }
        rewritten.push(token);
    }
    rewritten
}

/// The parser has the position of an error only in its message.
fn syntax_error(error: ParserError, tokens: &[TokenWithSpan]) -> Problem {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return Problem { message: "the query is nested too deeply".into(), span: tokens[0].span };
    };
    let at = |token: &&TokenWithSpan| message.ends_with(&token.span.start.to_string());
    let span = tokens.iter().find(at).map_or(Span::empty(), |token| token.span);
    let message = message.split(" at Line: ").next().unwrap_or_default();
    let message = message.replace("Expected:", "expected").replace("found: EOF", "but the query ends");
    Problem { message: message.replace("found:", "but found"), span }
}

pub(super) fn parse(sql: &str) -> Result<Box<Query>> {
    if sql.len() > limits::SQL_BYTES {
        let start = Span::new(Location::new(1, 1), Location::new(1, 1));
        return refuse(start, format!("the query is over {} KiB long", limits::SQL_BYTES >> 10));
    }
    let mut tokens = Tokenizer::new(&Flink, sql).tokenize_with_location().or_else(|error| {
        let end = Location { column: error.location.column + 1, ..error.location };
        refuse(Span::new(error.location, end), error.message.to_lowercase())
    })?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    match tokens.first() {
        Some(first)
            if first.token == Token::LParen || matches!(keyword(&first.token), Keyword::SELECT | Keyword::WITH) => {}
        Some(first) => return refuse(first.span, format!("a query begins with SELECT or WITH, and not with {first}")),
        None => return refuse(Span::empty(), "the query is empty"),
    }
    tokens.iter().try_for_each(check)?;
    check_depth(&tokens)?;
    let tokens = rewrite_window_arguments(tokens);
    let mut parser =
        Parser::new(&Flink).with_recursion_limit(4 * MAX_NESTING).with_tokens_with_locations(tokens.clone());
    let query = parser.parse_query().map_err(|error| syntax_error(error, &tokens))?;
    _ = parser.consume_token(&Token::SemiColon);
    match parser.peek_token() {
        TokenWithSpan { token: Token::EOF, .. } => Ok(query),
        next => {
            refuse(next.span, format!("expected the end of the query, but found {next}; is a comma missing before it?"))
        }
    }
}
