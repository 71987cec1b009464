"""Calls ADDRESS with LangChain's OpenAIEmbeddings, and compares with the EXPECTED results."""

import json
import sys

import numpy as np
import openai
import tiktoken
from langchain_openai import OpenAIEmbeddings

# LangChain tokenizes with this encoding, which tiktoken would otherwise download.
ranks = {bytes([byte]): byte for byte in range(256)}
tiktoken.registry.ENCODINGS["cl100k_base"] = tiktoken.Encoding(
    "cl100k_base", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens={}
)

expected = json.loads(sys.argv[2])
texts, vectors = expected["texts"], expected["vectors"]
settings = {"model": "embedder", "base_url": f"http://{sys.argv[1]}/v1", "api_key": "unused"}

try:
    OpenAIEmbeddings(**settings).embed_documents(texts)
except openai.BadRequestError as error:
    assert "check_embedding_ctx_length=False" in error.message
else:
    sys.exit("another vocabulary's ids gave vectors")

embeddings = OpenAIEmbeddings(**settings, check_embedding_ctx_length=False)
np.testing.assert_allclose(embeddings.embed_documents(texts), vectors, atol=1e-6)
np.testing.assert_allclose(embeddings.embed_query(texts[1]), vectors[1], atol=1e-6)
