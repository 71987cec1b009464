version: v2
lint:
  use:
    - STANDARD
  except:
    # People type enum values in manifests and on the command line: FP32, not DATA_TYPE_FP32.
    - ENUM_VALUE_PREFIX
    - ENUM_ZERO_VALUE_SUFFIX
    - SERVICE_SUFFIX
  # Their names are the protocols'.
  ignore:
    - health
    - inference
    - reflection
  # Images get the same responses as texts, and their requests are named as the clients' calls are.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE:
      - kiln/v1/image.proto
      - kiln/v1/text.proto
    RPC_REQUEST_STANDARD_NAME:
      - kiln/v1/image.proto
breaking:
  # The strictest rules. Manifests store the names of fields and enum values, and programs that use
  # generated stubs depend on the names of messages and files.
  use:
    - FILE
