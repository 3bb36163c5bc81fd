//! The names of what PostgreSQL 15 has, which tell what skein lacks from a user's mistake.

const FUNCTIONS: &str = include_str!("postgres_functions.txt");

const TYPES: &str = "aclitem bit box cid circle datemultirange daterange int4multirange int4range \
    int8multirange int8range jsonpath line lseg macaddr macaddr8 money nummultirange numrange path \
    pg_lsn pg_snapshot point polygon refcursor regcollation regconfig regdictionary regoper \
    regoperator regprocedure timetz trigger tsmultirange tsquery tsrange tstzmultirange tstzrange \
    tsvector txid_snapshot varbit xid xid8 xml";

/// Whether PostgreSQL has a function of this name.
pub fn has_function(name: &str) -> bool {
    FUNCTIONS.split_ascii_whitespace().any(|known| known == name)
}

/// Whether this is one of PostgreSQL's types that skein lacks.
pub(crate) fn is_lacking_type(name: &str) -> bool {
    TYPES.split_ascii_whitespace().any(|known| known == name)
}
