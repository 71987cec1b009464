"""What published tokenizers make of random texts, for tests/e2e/models/published_tokenizers.py.

It writes a folder for each under tokenizers/ in the cache, with its files and calls.json.
"""

import json
import shutil
from pathlib import Path

import transformers
from huggingface_hub import snapshot_download

from kiln_testing.models import random_texts
from kiln_testing.models.cache import CACHE

NAMES = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-cased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
]
# A folder of this model's SentencePiece file, with no tokenizer.json, is checked too.
WITH_PIECES = "FacebookAI/xlm-roberta-base"


def record(name: str, folder_name: str, wanted: list[str], calls: list[random_texts.Call]) -> None:
    print(f"references: the tokenizer of {name}, from {' and '.join(wanted)}", flush=True)
    files = Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))
    folder = CACHE / "tokenizers" / folder_name
    folder.mkdir(parents=True)
    for file in (file for pattern in wanted for file in files.glob(pattern)):
        shutil.copy(file, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    recorded = [call | {"tokens": random_texts.encode(tokenizer, call)[0]} for call in calls]
    (folder / "calls.json").write_text(json.dumps(recorded))


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    calls = [call for call in random_texts.short_calls(3, 2000) if "overlap" not in call]
    whole, *others = random_texts.long_calls(4)
    calls += [whole, *(call for call in others if call.get("max_tokens") == 40)]
    shutil.rmtree(CACHE / "tokenizers", ignore_errors=True)
    for name in NAMES:
        record(name, name.split("/")[1], ["*.json", "*.txt"], calls)
    record(WITH_PIECES, "sentencepiece", ["*config.json", "*.model"], calls)


if __name__ == "__main__":
    main()
