"""Calls ADDRESS with OpenAI's client, and compares with the EXPECTED results."""

import json
import sys

import numpy as np
import openai

expected = json.loads(sys.argv[2])
texts, vectors = expected["texts"], expected["vectors"]
client = openai.OpenAI(base_url=f"http://{sys.argv[1]}/v1", api_key="unused")

for options in ({}, {"encoding_format": "float"}):
    response = client.embeddings.create(model="embedder", input=texts, **options)
    np.testing.assert_allclose([each.embedding for each in response.data], vectors, atol=1e-6)
    assert response.truncated == [2] and response.usage.prompt_tokens > 32
(short,) = client.embeddings.create(model="embedder", input=texts[0], dimensions=4).data
np.testing.assert_allclose(
    short.embedding, vectors[0][:4] / np.linalg.norm(vectors[0][:4]), atol=1e-6
)

assert "embedder" in [model.id for model in client.models.list()]
assert client.models.retrieve("embedder").owned_by == "kiln"
try:
    client.embeddings.create(model="text-embedding-3-small", input="a")
except openai.NotFoundError as error:
    assert error.code == "model_not_found"
else:
    sys.exit("another model answered")
