find_package(dnnl CONFIG REQUIRED GLOBAL)
find_package(hwy CONFIG REQUIRED GLOBAL)
find_package(OpenMP REQUIRED GLOBAL)
kiln_registry_library(kiln_ops
  PUBLIC kiln_tensor kiln_messages absl::flat_hash_map absl::function_ref
  PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
