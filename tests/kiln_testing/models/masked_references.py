"""What published masked-language models compute in their own libraries, for references.py."""

from pathlib import Path

import numpy as np
import sentence_transformers

from kiln_testing.models import hub
from kiln_testing.models.text_requests import SHORT, story

# Over 500 tokens, which is four of ModernBERT's windows.
LONG = story(41)
MASKED = ["The capital of Portugal is [MASK].", "A [MASK] fires clay, and takes two days to cool."]


def write_case(name: str, texts: list[str], file: Path) -> None:
    """For each of `texts`, computed alone: its `sparse` vector, and its `lengths` rows of `tokens`.
    For MASKED, as one padded batch: `input_ids`, `attention_mask` and `logits`."""
    files = str(hub.download(name))
    splade = sentence_transformers.SparseEncoder(files)
    sparse = splade.encode(texts, batch_size=1, convert_to_sparse_tensor=False)
    model, tokenizer = splade[0].model, splade.tokenizer
    tokens = [model.base_model(**tokenizer(text, return_tensors="pt"))[0][0] for text in texts]
    batch = tokenizer(MASKED, padding=True, return_token_type_ids=False, return_tensors="pt")
    np.savez(
        file,
        texts=texts,
        sparse=sparse,
        lengths=list(map(len, tokens)),
        tokens=np.concatenate(tokens),
        logits=model(**batch).logits,
        **batch,
    )


def write(folder: Path) -> None:
    """Writes a NAME.npz for each model."""
    folder.mkdir(parents=True)
    for name in (hub.MODERNBERT, hub.BERT, hub.DISTILBERT, hub.ROBERTA):
        texts = [*SHORT, LONG] if name == hub.MODERNBERT else SHORT[1:6]
        write_case(name, texts, folder / f"{Path(name).name}.npz")
