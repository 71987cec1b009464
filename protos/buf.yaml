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
breaking:
  # The strictest rules. Manifests store the names of fields and enum values, and programs that use
  # generated stubs depend on the names of messages and files.
  use:
    - FILE
