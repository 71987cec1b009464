"""What published tokenizers make of random texts, for tests/e2e/models/published_tokenizers.py.

It writes a folder for each under tokenizers/ in the cache, with its files and calls.json.
"""

import json
import shutil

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
]


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    calls = [call for call in random_texts.short_calls(3, 2000) if "overlap" not in call]
    calls += [call for call in random_texts.long_calls(4) if call.get("max_tokens") == 40]
    shutil.rmtree(CACHE / "tokenizers", ignore_errors=True)
    for name in NAMES:
        print(f"references: the tokenizer of {name}", flush=True)
        wanted, unwanted = ["*.json", "*.txt"], ["*/*"]
        files = snapshot_download(name, allow_patterns=wanted, ignore_patterns=unwanted)
        folder = CACHE / "tokenizers" / name.split("/")[1]
        shutil.copytree(files, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        recorded = [call | {"tokens": random_texts.encode(tokenizer, call)[0]} for call in calls]
        (folder / "calls.json").write_text(json.dumps(recorded))


if __name__ == "__main__":
    main()
