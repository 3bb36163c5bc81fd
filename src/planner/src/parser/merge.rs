//! The actions of a `MERGE` that sqlparser lacks, respelled as ones that it has.

use datafusion::sql::sqlparser::ast::{MergeAction, MergeInsertExpr};
use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::tokens::keyword;

/// How the keyword is spelled of an action that stands in for this one. No text gives such a word.
const DO_NOTHING: &str = "DO NOTHING";

/// How many tokens to replace, and by what, if `words` begin such an action.
pub(super) fn respell(
    before: &[TokenWithSpan],
    words: [Keyword; 4],
) -> Option<(usize, Vec<Token>)> {
    let word = |text: &str| Token::make_keyword(text);
    let disguised =
        |keyword| Token::Word(Word { value: DO_NOTHING.into(), quote_style: None, keyword });
    let inserting = |verb| {
        vec![word("THEN"), verb, word("VALUES"), Token::LParen, word("DEFAULT"), Token::RParen]
    };
    match words {
        [THEN, INSERT, DEFAULT, VALUES] => Some((4, inserting(word("INSERT")))),
        [THEN, DO, NOTHING, _] if may_insert(before) => Some((3, inserting(disguised(INSERT)))),
        [THEN, DO, NOTHING, _] => Some((3, vec![word("THEN"), disguised(DELETE)])),
        _ => None,
    }
}

/// Whether the last `WHEN` clause is for rows that only the source has.
fn may_insert(before: &[TokenWithSpan]) -> bool {
    let word = |at: usize| before.get(at).map_or(NoKeyword, keyword);
    let kinds =
        (0..before.len()).rev().find_map(|at| match [0, 1, 2, 3, 4].map(|n| word(at + n)) {
            [WHEN, MATCHED, ..] | [WHEN, NOT, MATCHED, BY, SOURCE] => Some(false),
            [WHEN, NOT, MATCHED, ..] => Some(true),
            _ => None,
        });
    kinds.unwrap_or(false)
}

pub fn does_nothing(action: &MergeAction) -> bool {
    let (MergeAction::Delete { delete_token: verb }
    | MergeAction::Insert(MergeInsertExpr { insert_token: verb, .. })) = action
    else {
        return false;
    };
    matches!(&verb.0.token, Token::Word(word) if word.value == DO_NOTHING)
}
