//! The regular expressions of transformers' classes. scan/reach.rs knows how far each looks.

/// White space that DeBERTa turns into one space, if it has no character map.
pub const DEBERTA_SPACES: &str = r"\s{2,}|[\n\r\t]";

pub const QWEN2_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*",
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// CLIP's pattern starts with these, except in older files.
pub const CLIP_MARKERS: &str = r"<\|startoftext\|>|<\|endoftext\|>|";
pub const CLIP_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+";
