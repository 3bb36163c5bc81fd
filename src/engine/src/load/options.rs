//! The options of a load.

use crate::hits::AddressOptions;

#[derive(Clone, Debug, clap::Args)]
pub struct LoadOptions {
    #[command(flatten)]
    pub(super) reading: skein_files::ReadOptions,

    /// Gives every row this value, as in metric=cpu. May be repeated
    #[arg(long, env = "SKEIN_SET", value_name = "COLUMN=VALUE", value_parser = assignment)]
    pub(super) set: Vec<(String, String)>,

    /// Loads files even if the table has had them before
    #[arg(long, env = "SKEIN_FORCE", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) force: bool,

    /// Swaps the rows of a file that has changed since it was loaded for its new ones
    #[arg(long, env = "SKEIN_REPLACE", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) replace: bool,

    /// Keeps the rows of a file that has changed since it was loaded, and adds its new ones
    #[arg(long, env = "SKEIN_APPEND", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(conflicts_with = "replace")]
    pub(super) append: bool,

    /// Gives a new table day partitions by this column of times
    #[arg(long, env = "SKEIN_PARTITION_BY", value_name = "COLUMN")]
    pub(super) partition_by: Option<String>,

    #[command(flatten)]
    pub(super) addresses: AddressOptions,

    /// Whether the files are logs that are being written, whose last lines may go on.
    #[arg(skip)]
    pub(super) are_growing: bool,

    /// Whether the files were found by a follower, and not named by someone.
    #[arg(skip)]
    pub(super) is_following: bool,
}

#[cfg(any(fuzzing, test))]
impl LoadOptions {
    pub(super) fn new(reading: skein_files::ReadOptions) -> Self {
        let (set, force, replace, append, partition_by, addresses, are_growing, is_following) =
            Default::default();
        Self {
            reading,
            set,
            force,
            replace,
            append,
            partition_by,
            addresses,
            are_growing,
            is_following,
        }
    }
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (column, value) = text.split_once('=').ok_or("expected COLUMN=VALUE")?;
    Ok((column.into(), value.into()))
}
