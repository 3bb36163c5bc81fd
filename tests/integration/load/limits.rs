//! Files past a limit.

use super::adobe::zip;
use super::{Workdir, gzip};

#[test]
fn a_long_record_a_wide_file_and_a_sparse_one_are_refused() {
    let workdir = Workdir::new();
    let long = "x".repeat(16 << 20);
    for (name, head) in [("a.csv", ""), ("b.csv", "s\n\""), ("a.jsonl", ""), ("a.log", "")] {
        workdir.write(name, [head, &long].concat());
        workdir.refuses(&format!("t {name} --skip-bad-rows"), &[name, "more than 16 MiB"]);
    }
    let names = |count| (0..count).map(|n| format!("c{n}")).collect::<Vec<_>>().join(",") + "\n";
    workdir.write("wide.csv", names(16_385));
    workdir.refuses("t wide.csv", &["a file may have 16384"]);
    workdir
        .write("sparse.csv", names(1500) + &names(1500).replace('c', "") + &"x\n".repeat(50_000));
    workdir.refuses("t sparse.csv --header-line 1", &["more than 64000000 cells"]);
}

#[test]
fn a_small_file_may_not_unpack_to_a_huge_one() {
    let workdir = Workdir::new();
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut member, &[b'\n'; 1 << 20]).unwrap();
    let bomb = [gzip("n\n"), member.finish().unwrap().repeat(1000)].concat();
    workdir.write("a.csv.gz", &bomb);
    workdir.refuses("t a.csv.gz", &["a.csv.gz: unpacks to more than 500 times its size"]);

    let mut nested = zip(&[("a.csv", b"n\n1\n")]);
    for depth in 1..=4 {
        workdir.write(&format!("{depth}.zip"), &nested);
        nested = zip(&[("inner.zip", &nested)]);
    }
    workdir.load("t 3.zip", &["Loaded 1 row"]);
    workdir.refuses("t 4.zip", &["nest more than 3 deep"]);
}
