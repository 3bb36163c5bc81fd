//! Abbreviations of time zones, with the meanings that PostgreSQL gives them by default.
//!
//! Most stand for one offset. The others have changed their offset, and so follow a region.

use std::collections::HashMap;
use std::sync::LazyLock;

use jiff::Timestamp;

use super::{Region, Zone};

/// Minutes east of Greenwich, and their abbreviations.
#[rustfmt::skip]
const FIXED: &[(i32, &str)] = &[
    (-600, "HST TAHT"), (-570, "MART"), (-540, "AKST GAMT"), (-480, "AKDT PST"), (-420, "MST PDT"),
    (-360, "CST GALT MDT"), (-300, "ACT CDT COT EST PET"), (-240, "AMT AST BOT EDT"),
    (-210, "NFT NST"), (-180, "ADT BRA BRT CLST GFT PMST PYST UYT WGT"), (-150, "NDT"),
    (-120, "BRST FNT PMDT UYST WGST"), (-60, "AZOT EGT FNST"),
    (0, "AZOST EGST GMT UCT UT WET Z ZULU"), (60, "BST CET MET MEZ WAT WETDST"),
    (120, "BDST CEST CETDST EET IST MEST MESZ METDST SAST"), (180, "EAT EEST EETDST FET IDT"),
    (210, "IRT"), (240, "MSD MUT RET SCT"), (270, "AFT"), (300, "MUST MVT PKT TFT TJT UZT"),
    (345, "NPT"), (360, "ALMT BDT BTT KGST PKST UZST XJT YEKST"), (390, "MMT"),
    (420, "ALMST CXT ICT WAST"), (480, "AWST BNT BORT CCT HKT MYT PHT WADT"), (525, "ACWST"),
    (540, "AWSST JAYT JST KST PWT ULAST WDT"), (570, "ACST CAST"),
    (600, "AEST CHUT DDUT KDT LIGT MPT PGT TRUT YAPT"), (630, "ACDT ACSST CADT LHST SADT"),
    (660, "AEDT AESST PONT VUT"), (720, "FJT GILT MHT NZST NZT TVT WAKT WFT"), (765, "CHAST"),
    (780, "FJST NZDT TOT"), (825, "CHADT"),
];

/// Regions, and the abbreviations that follow them.
#[rustfmt::skip]
const REGIONAL: &[(&str, &str)] = &[
    ("America/Argentina/Buenos_Aires", "ARST ART"), ("America/Asuncion", "PYT"),
    ("America/Caracas", "VET"), ("America/Guyana", "GYT"), ("America/Santiago", "CLT"),
    ("Antarctica/Davis", "DAVT"), ("Antarctica/Mawson", "MAWT"), ("Asia/Anadyr", "ANAST ANAT"),
    ("Asia/Ashgabat", "TMT"), ("Asia/Baku", "AZST AZT"), ("Asia/Bishkek", "KGT"),
    ("Asia/Colombo", "LKT"), ("Asia/Irkutsk", "IRKST IRKT"), ("Asia/Kamchatka", "PETST PETT"),
    ("Asia/Krasnoyarsk", "KRAST KRAT"), ("Asia/Magadan", "MAGST MAGT"),
    ("Asia/Novosibirsk", "NOVST NOVT"), ("Asia/Omsk", "OMSST OMST"), ("Asia/Singapore", "SGT"),
    ("Asia/Tbilisi", "GEST GET"), ("Asia/Ulaanbaatar", "ULAT"), ("Asia/Vladivostok", "VLAST VLAT"),
    ("Asia/Yakutsk", "YAKST YAKT"), ("Asia/Yekaterinburg", "YEKT"), ("Asia/Yerevan", "AMST"),
    ("Atlantic/Stanley", "FKST FKT"), ("Australia/Lord_Howe", "LHDT"), ("Europe/Moscow", "MSK"),
    ("Europe/Volgograd", "VOLT"), ("Indian/Chagos", "IOT"), ("Pacific/Easter", "EASST EAST"),
    ("Pacific/Fakaofo", "TKT"), ("Pacific/Kiritimati", "LINT"), ("Pacific/Kosrae", "KOST"),
    ("Pacific/Niue", "NUT"), ("Pacific/Rarotonga", "CKT"),
];

/// The zone that an abbreviation in upper case stands for.
pub(super) fn find(abbreviation: &str) -> Option<Zone> {
    static ZONES: LazyLock<HashMap<&str, Zone>> = LazyLock::new(|| {
        let each = |(zone, names): (Zone, &'static str)| names.split(' ').map(move |n| (n, zone));
        FIXED
            .iter()
            .map(|(minutes, names)| (Zone::Fixed(minutes * 60), *names))
            .flat_map(each)
            .collect()
    });
    let regional = || Abbreviation::find(abbreviation).map(Zone::Abbreviated);
    ZONES.get(abbreviation).copied().or_else(regional)
}

/// An abbreviation that follows a region: `MSK` is three hours east, but was four from 2011 to 2014.
#[derive(Debug)]
pub struct Abbreviation {
    pub(super) name: &'static str,
    pub(super) region: &'static Region,
    /// Each time that the region began to use the abbreviation, and the offset that it had then.
    meanings: Vec<(Timestamp, i32)>,
}

impl Abbreviation {
    pub(super) fn find(name: &str) -> Option<&'static Self> {
        static ALL: LazyLock<HashMap<&str, Abbreviation>> = LazyLock::new(|| {
            let regions =
                REGIONAL.iter().filter_map(|(region, names)| Some((Region::find(region)?, names)));
            let all = regions.flat_map(|(region, names)| {
                names.split(' ').map(move |name| (name, Abbreviation::new(name, region)))
            });
            all.collect()
        });
        ALL.get(name)
    }

    fn new(name: &'static str, region: &'static Region) -> Self {
        // From 2038 on, a region's changes only repeat.
        let changes = region.rules.preceding(Timestamp::constant(i32::MAX as i64, 0));
        let uses = changes.filter(|change| change.abbreviation() == name);
        let mut meanings: Vec<_> = uses.map(|u| (u.timestamp(), u.offset().seconds())).collect();
        meanings.reverse();
        Self { name, region, meanings }
    }

    /// The offset that it last had at `instant`, or else its first. The database has dropped many
    /// abbreviations, and those take their region's offset.
    pub(super) fn offset_at(&self, instant: Timestamp) -> i32 {
        let later = self.meanings.partition_point(|(since, _)| *since <= instant);
        match self.meanings.get(later.saturating_sub(1)) {
            Some((_, offset)) => *offset,
            None => self.region.rules.to_offset(instant).seconds(),
        }
    }
}
