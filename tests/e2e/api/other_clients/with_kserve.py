"""Calls ADDRESS with KServe's client, as its users do. It serves version 2 of "shift"."""

import asyncio
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferInput, InferRequest

x = np.arange(8, dtype=np.float32).reshape(2, 4) ** 2
normalized = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


async def main():
    async with InferenceGRPCClient(sys.argv[1]) as client:
        assert await client.is_server_live() and await client.is_server_ready()
        assert await client.is_model_ready("shift")
        assert not await client.is_model_ready("other")
        raw = InferInput("x", [2, 4], "FP32")
        raw.set_data_from_numpy(x)
        typed = InferInput("x", [2, 4], "FP32", data=x.ravel().tolist())
        for tensor, is_raw in ((raw, True), (typed, False)):
            request = InferRequest("shift", [tensor], request_id="mine")
            assert bool(request.to_grpc().raw_input_contents) == is_raw
            response = await client.infer(request)
            assert (response.id, response.model_version) == ("mine", "2")
            y = response.get_output_by_name("y").as_numpy()
            np.testing.assert_allclose(y, normalized + 2, atol=1e-5)


asyncio.run(main())
