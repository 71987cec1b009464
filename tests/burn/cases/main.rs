//! Models on real Burn, for the tests of `kiln-burn`: it exports them, and calls a server.

mod files;
mod images;
mod layers;
mod older;
mod primitives;
mod published;
mod remote;
mod sequences;
mod sizes;
mod suite;
mod training;
mod vocoder;

use std::path::Path;

use burn::prelude::*;
use suite::Suite;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: list | export NAME FOLDER | bench NAME FOLDER | learn RECORD OUT | \
    older MODEL VERSION RECORD EXAMPLE FOLDER | call ADDRESS TOKEN PKI CALL...";

fn cases() -> Suite {
    let mut suite = Suite::default();
    for add in [
        images::add,
        sequences::add,
        vocoder::add,
        training::add,
        published::add,
        sizes::add,
        layers::add,
        primitives::add,
    ] {
        add(&mut suite);
    }
    suite
}

/// The models of `./dev bench models`, at the sizes of tests/bench/subjects.py.
fn benchmarks() -> Suite {
    let mut suite = Suite::default();
    sequences::add_benchmarks(&mut suite);
    vocoder::add_benchmark(&mut suite);
    suite
}

fn run(arguments: &[&str]) -> Outcome {
    Device::default().seed(1);
    match *arguments {
        ["list"] => cases().names().for_each(|name| println!("{name}")),
        ["export", name, folder] => {
            let (suite, folder) = (cases(), Path::new(folder));
            suite.find(name)?.export_with_checks(folder)?;
        }
        ["bench", name, folder] => benchmarks().find(name)?.export(Path::new(folder))?,
        ["learn", record, out] => training::learn(record, out)?,
        ["older", model, version, record, example, folder] => {
            older::export(model, version, record, example, folder)?
        }
        ["call", address, token, pki, ref call @ ..] => remote::call(address, token, pki, call)?,
        _ => Err(USAGE)?,
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
    outcome.map_or_else(
        |error| {
            eprintln!("{error}");
            1.into()
        },
        |()| 0.into(),
    )
}
