"""Calls ADDRESS with KServe's REST client. It serves version 2 of "shift"."""

import asyncio
import sys

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

url = f"http://{sys.argv[1]}"
x = np.arange(8, dtype=np.float32).reshape(2, 4) ** 2
normalized = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


async def main():
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await client.is_server_live(url) and await client.is_server_ready(url)
    assert await client.is_model_ready(url, "shift")
    assert not await client.is_model_ready(url, "other")
    for binary in (False, True):
        tensor = InferInput("x", [2, 4], "FP32")
        tensor.set_data_from_numpy(x, binary_data=binary)
        parameters = {"binary_data_output": binary}
        request = InferRequest("shift", [tensor], request_id="mine", parameters=parameters)
        headers = {}
        response = await client.infer(url, request, "shift", response_headers=headers)
        assert ("inference-header-content-length" in headers) == binary
        assert response.id == "mine"
        y = response.get_output_by_name("y").as_numpy()
        np.testing.assert_allclose(y, normalized + 2, atol=1e-5)
    await client.close()


asyncio.run(main())
