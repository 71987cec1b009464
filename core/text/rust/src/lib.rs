//! The functions of core/text/interface.h, which says what they take and give.
#![allow(clippy::missing_safety_doc)]

mod encoder;
mod error;
mod layout;
mod load;
mod patterns;
mod scan;

use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;
use std::{slice, str};

use tokenizers::{Decoder, ModelWrapper};

use encoder::{Encoder, Options};
use error::{Result, invalid};
use layout::{Layout, Token};
use scan::Scanner;

/// A library's message may quote any amount of a file.
const MOST_MESSAGE_BYTES: usize = 500;

#[repr(C)]
pub struct Text {
    data: *const u8,
    size: usize,
}

#[repr(C)]
pub struct Receiver {
    context: *mut c_void,
    text: extern "C" fn(*mut c_void, Text),
    tokens: extern "C" fn(*mut c_void, *const Token, usize, bool),
}

#[repr(C)]
pub struct LoadOptions {
    most_bytes: usize,
    most_text_bytes: usize,
    most_tokens: usize,
    lower_case: bool,
}

#[repr(C)]
pub struct Facts {
    bytes: usize,
    pad_id: i32,
    unknown_id: i32,
    cls_id: i32,
    marks_subwords: bool,
}

pub struct Handle {
    encoder: Encoder,
    special_ids: Vec<u32>,
}

/// C++ shares a handle between threads, which the compiler cannot see.
const _: () = {
    const fn is_shared<T: Send + Sync>() {}
    is_shared::<Handle>();
};

/// `data` may be null if `size` is 0.
unsafe fn items<'a, T>(data: *const T, size: usize) -> &'a [T] {
    match size {
        0 => &[],
        _ => unsafe { slice::from_raw_parts(data, size) },
    }
}

impl Text {
    unsafe fn utf8(&self) -> Result<&str> {
        str::from_utf8(unsafe { items(self.data, self.size) }).map_err(|error| {
            let at = error.valid_up_to();
            invalid(format!("the text is not UTF-8 at byte {at}"))
        })
    }
}

impl Receiver {
    fn give_text(&self, text: &str) {
        let (data, size) = (text.as_ptr(), text.len());
        (self.text)(self.context, Text { data, size });
    }

    fn give_tokens(&self, tokens: &[Token], cut: bool) {
        (self.tokens)(self.context, tokens.as_ptr(), tokens.len(), cut);
    }

    /// Runs `work`, and returns its status code. The crate panics on some malformed files.
    fn run(&self, work: impl FnOnce() -> Result<()>) -> i32 {
        static SILENCE: Once = Once::new();
        SILENCE.call_once(|| panic::set_hook(Box::new(|_| {})));
        let result = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let reason = panic.downcast_ref::<String>().map(String::as_str);
            let reason = reason.or(panic.downcast_ref::<&str>().copied());
            Err(tokenizers::Error::from(reason.unwrap_or("no reason given")).into())
        });
        let Err(error) = result else { return 0 };
        self.give_text(&error.message[..error.message.floor_char_boundary(MOST_MESSAGE_BYTES)]);
        error.code as i32
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_tokenizer_load(
    folder: Text,
    options: &LoadOptions,
    handle: &mut *mut Handle,
    facts: &mut Facts,
    receiver: &Receiver,
) -> i32 {
    receiver.run(|| {
        let folder = OsStr::from_bytes(unsafe { items(folder.data, folder.size) });
        let loaded = load::load(Path::new(folder), options.lower_case, options.most_bytes)?;
        let id = |id: Option<u32>| id.map_or(-1, |id| id as i32);
        let prefix = match loaded.backend.get_model() {
            ModelWrapper::WordPiece(model) => Some(&model.continuing_subword_prefix),
            ModelWrapper::BPE(model) => model.continuing_subword_prefix.as_ref(),
            _ => None,
        };
        *facts = Facts {
            bytes: loaded.bytes,
            pad_id: id(loaded.pad_id),
            unknown_id: id(loaded.unknown_id),
            cls_id: id(loaded.cls_id),
            marks_subwords: prefix.is_some_and(|prefix| !prefix.is_empty()),
        };
        *handle = Box::into_raw(Box::new(Handle {
            encoder: Encoder {
                layout: Layout::of(&loaded.backend, loaded.gives_type_ids)?,
                scanner: Scanner::new(loaded.backend),
                most_text_bytes: options.most_text_bytes,
                most_tokens: options.most_tokens,
            },
            special_ids: loaded.special_ids,
        }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kiln_tokenizer_free(handle: Option<Box<Handle>>) {
    drop(handle);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_tokenizer_encode(
    handle: &Handle,
    text: Text,
    pair: Option<&Text>,
    options: &Options,
    receiver: &Receiver,
) -> i32 {
    receiver.run(|| {
        let texts = [&text].into_iter().chain(pair);
        let texts: Result<Vec<_>> = texts.map(|text| unsafe { text.utf8() }).collect();
        let (tokens, cut) = handle.encoder.encode(&texts?, options)?;
        receiver.give_tokens(&tokens, cut);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_tokenizer_encode_windows(
    handle: &Handle,
    question: Text,
    passage: Text,
    max_tokens: i64,
    overlap: i64,
    receiver: &Receiver,
) -> i32 {
    receiver.run(|| {
        let texts = unsafe { [question.utf8()?, passage.utf8()?] };
        let give = |tokens: &[Token], cut| receiver.give_tokens(tokens, cut);
        (handle.encoder).encode_windows(texts, max_tokens, overlap, give)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kiln_tokenizer_spell(handle: &Handle, id: u32, receiver: &Receiver) {
    let backend = &handle.encoder.scanner.backend;
    receiver.give_text(&backend.id_to_token(id).unwrap_or_default());
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_tokenizer_join(
    handle: &Handle,
    spellings: *const Text,
    count: usize,
    receiver: &Receiver,
) -> i32 {
    receiver.run(|| {
        let spellings = unsafe { items(spellings, count) }.iter();
        let spellings = spellings.map(|text| unsafe { text.utf8() }.map(String::from));
        let spellings: Vec<_> = spellings.collect::<Result<_>>()?;
        receiver.give_text(&match handle.encoder.scanner.backend.get_decoder() {
            Some(decoder) => decoder.decode(spellings)?,
            None => spellings.join(" "),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kiln_tokenizer_is_special(handle: &Handle, id: u32) -> bool {
    handle.special_ids.contains(&id)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_lowercase(text: Text, receiver: &Receiver) {
    let bytes = unsafe { items(text.data, text.size) };
    receiver.give_text(&String::from_utf8_lossy(bytes).to_lowercase());
}
