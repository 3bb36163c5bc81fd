//! The `MERGE` actions that sqlparser lacks, rewritten as actions that it has.

use datafusion::sql::sqlparser::ast::{MergeAction, MergeInsertExpr};
use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::tokens::keyword;

/// Marks the `INSERT` or `DELETE` token that stands in for `DO NOTHING`. No SQL text yields an
/// unquoted word with this spelling.
const DO_NOTHING: &str = "DO NOTHING";

/// If `words` begin `DO NOTHING` or `INSERT DEFAULT VALUES`, returns the number of tokens to
/// replace and their replacement.
pub(super) fn rewrite(
    before: &[TokenWithSpan],
    words: [Keyword; 4],
) -> Option<(usize, Vec<Token>)> {
    let word = |text: &str| Token::make_keyword(text);
    let marked =
        |keyword| Token::Word(Word { value: DO_NOTHING.into(), quote_style: None, keyword });
    let inserting = |verb| {
        vec![word("THEN"), verb, word("VALUES"), Token::LParen, word("DEFAULT"), Token::RParen]
    };
    match words {
        [THEN, INSERT, DEFAULT, VALUES] => Some((4, inserting(word("INSERT")))),
        [THEN, DO, NOTHING, _] if is_in_not_matched_clause(before) => {
            Some((3, inserting(marked(INSERT))))
        }
        [THEN, DO, NOTHING, _] => Some((3, vec![word("THEN"), marked(DELETE)])),
        _ => None,
    }
}

/// Whether the last `WHEN` clause is for rows that only the source has.
fn is_in_not_matched_clause(before: &[TokenWithSpan]) -> bool {
    let word = |at: usize| before.get(at).map_or(NoKeyword, keyword);
    let found =
        (0..before.len()).rev().find_map(|at| match [0, 1, 2, 3, 4].map(|n| word(at + n)) {
            [WHEN, MATCHED, ..] | [WHEN, NOT, MATCHED, BY, SOURCE] => Some(false),
            [WHEN, NOT, MATCHED, ..] => Some(true),
            _ => None,
        });
    found.unwrap_or(false)
}

/// Whether the action was written as `DO NOTHING`.
pub(crate) fn is_do_nothing(action: &MergeAction) -> bool {
    let (MergeAction::Delete { delete_token: verb }
    | MergeAction::Insert(MergeInsertExpr { insert_token: verb, .. })) = action
    else {
        return false;
    };
    matches!(&verb.0.token, Token::Word(word) if word.value == DO_NOTHING)
}
