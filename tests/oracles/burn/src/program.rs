//! The command line that every version's program has.

use crate::{Buffers, Kept, Zoo, conv_options, save_adagrad};
use std::error::Error;
use std::path::Path;

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

pub fn run() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["write", folder] => write(Path::new(folder))?,
        ["zoo"] => println!("{}", Zoo::trained().outputs()),
        ["zoo", file] => println!("{}", Zoo::blank().open(file)?.outputs()),
        ["buffers"] => println!("{}", Buffers::trained().outputs()),
        ["buffers", file] => println!("{}", Buffers::blank().open(file)?.outputs()),
        _ => Err("usage: write FOLDER | zoo [RECORD] | buffers [RECORD]")?,
    }
    Ok(())
}

fn write(folder: &Path) -> Outcome {
    let zoo = Zoo::trained();
    crate::save_every_way(&zoo, &folder.join("zoo"))?;
    crate::save_every_way(&Buffers::trained(), &folder.join("buffers"))?;
    zoo.layer_norm.save(&folder.join("layer_norm"))?;
    save_adagrad(folder)?;
    let options = serde_json::to_string(&conv_options())?;
    std::fs::write(folder.join("conv_options.json"), options + "\n")?;
    Ok(())
}
