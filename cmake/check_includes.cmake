# cmake -DFILES=... -DALLOWED=... -P check_includes.cmake
#
# Fails if a file includes a header of Kiln, gRPC or oneDNN that is under none of the ALLOWED folders.

list(JOIN ALLOWED "|" folders)
foreach(file ${FILES})
  file(STRINGS ${file} includes REGEX "^#include [\"<](core|server|client|tests|grpc|grpcpp|oneapi)/")
  list(FILTER includes EXCLUDE REGEX "^#include .(${folders})/")
  foreach(include ${includes})
    message(SEND_ERROR "${file} has ${include}, but may use only ${folders}")
  endforeach()
endforeach()
