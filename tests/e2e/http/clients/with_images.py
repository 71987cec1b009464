"""Sends ADDRESS the tiny models' photos, in FOLDER, with OpenAI's and Hugging Face's clients."""

import base64
import json
import sys
from pathlib import Path

import numpy as np
import openai
from huggingface_hub import InferenceClient

address, folder = f"http://{sys.argv[1]}", Path(sys.argv[2])
photo = folder / "photos/wide.jpg"
url = "data:image/jpeg;base64," + base64.b64encode(photo.read_bytes()).decode()


def answers(model):
    return json.loads((folder / "models" / model / "answers.json").read_text())


vectors = np.array([answers("clip")[kind][0] for kind in ("embeddings", "text_embeddings")])
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
client = openai.OpenAI(base_url=f"{address}/v1", api_key="unused")
response = client.embeddings.create(model="clip", input=[url, "A kiln fires clay."])
np.testing.assert_allclose([each.embedding for each in response.data], vectors, atol=1e-4)
found = InferenceClient(f"{address}/models/clip").feature_extraction(url)
np.testing.assert_allclose(found, vectors[:1], atol=1e-4)

scores = answers("vit_classifier")["scores"][0]
classifier = InferenceClient(f"{address}/models/vit_classifier")
# It sends the file itself, unless it has parameters to send.
for image, top_k in ((photo, None), (photo.read_bytes(), 2)):
    labels = classifier.image_classification(image, top_k=top_k)
    best = sorted(scores, key=scores.get, reverse=True)[:top_k]
    assert [each.label for each in labels] == best
    np.testing.assert_allclose([e.score for e in labels], [scores[b] for b in best], atol=1e-4)
