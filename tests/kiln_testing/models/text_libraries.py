"""Asks a model's own library what a request of kiln.v1.Text asks of Kiln, one text at a time.

That is sentence-transformers for embeddings and Rerank, and transformers' pipelines for the rest.
kiln_testing/text_cases.py describes the results, and compares a server's with them.
"""

import gzip
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers

from kiln_testing.models.cache import ROOT
from kiln_testing.models.text_requests import Call

Request = dict[str, Any]
PIPELINES = {
    "Classify": "text-classification",
    "Tag": "token-classification",
    "Answer": "question-answering",
}


@lru_cache(maxsize=1)
def load(folder: Path, method: str) -> Any:
    if method in PIPELINES:
        return transformers.pipeline(PIPELINES[method], str(folder))
    import sentence_transformers as library

    kinds = {"Rerank": library.CrossEncoder, "EmbedSparse": library.SparseEncoder}
    return kinds.get(method, library.SentenceTransformer)(str(folder))


def prefix(request: Request) -> dict[str, Any]:
    return {name: request.get("options", {}).get(name) for name in ("prompt", "prompt_name")}


def embed(model: Any, request: Request, text: str, _: None) -> Any:
    settings = {"truncate_dim": request.get("dimensions"), **prefix(request)}
    normalize = request.get("normalize", False)
    return model.encode([text], normalize_embeddings=normalize, **settings)[0].tolist()


def embed_sparse(model: Any, request: Request, text: str, _: None) -> Any:
    (weights,) = model.encode([text], convert_to_sparse_tensor=False, **prefix(request)).tolist()
    return {str(index): weight for index, weight in enumerate(weights) if weight}


def embed_tokens(model: Any, request: Request, text: str, _: None) -> Any:
    return model.encode([text], output_value="token_embeddings", **prefix(request))[0].tolist()


def rerank(model: Any, request: Request, text: str, _: None) -> Any:
    activations = {None: None, "RAW": torch.nn.Identity(), "PROBABILITIES": torch.nn.Sigmoid()}
    settings = {"activation_fn": activations[request.get("scores")], **prefix(request)}
    return model.predict([(request["query"], text)], **settings).item()


def classify(pipeline: Any, request: Request, text: str, pair: str | None) -> Any:
    config, function = pipeline.model.config, None
    if request.get("scores") == "RAW":
        function = "none"
    elif request.get("scores") == "PROBABILITIES" and config.problem_type == "regression":
        function = "sigmoid" if config.num_labels == 1 else "softmax"
    inputs = {"text": text, "text_pair": pair}
    found = pipeline(inputs, top_k=None, truncation=True, function_to_apply=function)
    return {entry["label"]: entry["score"] for entry in found}


def tag(pipeline: Any, request: Request, text: str, _: None) -> Any:
    ignored = [] if request.get("keep_outside") else None
    (found,) = pipeline([text], aggregation_strategy=request["aggregation"], ignore_labels=ignored)
    return [
        {"label": entity.get("entity") or entity["entity_group"], "score": float(entity["score"])}
        | {name: entity[name] for name in ("word", "start", "end")}
        | ({"token": entity["index"]} if "index" in entity else {})
        for entity in found
    ]


def answer(pipeline: Any, request: Request, text: str, _: None) -> Any:
    found = pipeline(
        question=request["question"],
        context=text,
        top_k=request.get("top_k"),
        max_answer_len=request.get("max_answer_tokens"),
        handle_impossible_answer=request.get("allow_no_answer"),
    )
    # Short of spans, it fills its list with some that it had ruled out, in no defined order.
    return [span for span in ([found] if isinstance(found, dict) else found) if span["score"] > 0]


ASK = {"Embed": embed, "Rerank": rerank, "Classify": classify, "Tag": tag, "Answer": answer}
ASK |= {"EmbedSparse": embed_sparse, "EmbedTokens": embed_tokens}


@contextmanager
def cutting(tokenizer: Any, options: dict[str, Any]) -> Iterator[None]:
    before = tokenizer.model_max_length, tokenizer.truncation_side
    tokenizer.model_max_length = options.get("max_tokens", before[0])
    tokenizer.truncation_side = options.get("cut_side", before[1]).lower()
    yield
    tokenizer.model_max_length, tokenizer.truncation_side = before


@contextmanager
def counting(library: Any) -> Iterator[list[int]]:
    """Collects the number of tokens in each input that the network gets."""
    network = library.model if isinstance(library, transformers.Pipeline) else library[0].model
    counts: list[int] = []
    table = network.get_input_embeddings()
    with table.register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0].numel())):
        yield counts


def whole_length(library: Any, request: Request, text: str, pair: str | None) -> int:
    """How many tokens the network would get, if it had no limit."""
    if isinstance(library, transformers.Pipeline):
        return len(library.tokenizer(text, pair, verbose=False)["input_ids"])
    chosen = prefix(request)
    name = chosen["prompt_name"] or library.default_prompt_name
    prompt = library.prompts.get(name) if chosen["prompt"] is None else chosen["prompt"]
    inputs = [(request["query"], text) if "query" in request else text]
    uncut = {"text": {"truncation": False, "verbose": False}}
    return int(library.preprocess(inputs, prompt, processing_kwargs=uncut)["input_ids"].numel())


def ask(folder: Path, method: str, request: Request) -> dict[str, Any]:
    library, texts = load(folder, method), request["texts"]
    results, tokens, cut = [], [], []
    with cutting(library.tokenizer, request.get("options", {})):
        for text, pair in zip(texts, request.get("pairs", [None] * len(texts)), strict=True):
            with counting(library) as counts:
                results.append(ASK[method](library, request, text, pair))
            tokens.append(sum(counts))
            cut.append(
                method != "Answer" and sum(counts) < whole_length(library, request, text, pair)
            )
    return {"method": method, "request": request, "results": results, "tokens": tokens, "cut": cut}


def record(folder: Path, calls: list[Call]) -> list[dict[str, Any]]:
    """The library's answer to each call, on the model in `folder`."""
    if calls[0][0] != "Answer":
        return [ask(folder, *call) for call in calls]
    # Only the transformers of tests/envs/transformers4.txt answers questions.
    path = f"{ROOT / '.deps/transformers4'}:{ROOT / 'tests'}"
    printed = subprocess.check_output(
        [sys.executable, "-m", __name__, folder],
        input=json.dumps(calls).encode(),
        env=os.environ | {"PYTHONPATH": path, "USE_TF": "0", "TRANSFORMERS_VERBOSITY": "error"},
    )
    return list(json.loads(printed))


def write_case(folder: Path, **case: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    content = json.dumps(case, allow_nan=False).encode()
    (folder / "case.json.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    json.dump([ask(Path(sys.argv[1]), *call) for call in json.load(sys.stdin)], sys.stdout)
