find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
# Beast and Asio are only headers, and conda-forge's package of those has no file for find_package.
find_path(BOOST_INCLUDE_DIR boost/beast/http/basic_parser.hpp REQUIRED)

kiln_library(kiln_server_http
  PUBLIC kiln_server_call
  PRIVATE OpenSSL::SSL utf8_range::utf8_validity ZLIB::ZLIB)
target_include_directories(kiln_server_http SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
