"""The C++ page's program, built with the client from a git URL. It compiles the protos anew."""

from kiln_testing.pages import check_cpp_example, configure_cpp_example
from kiln_testing.sdk import repository_of_checkout


def test_the_pages_examples_run_with_fetch_content(tmp_path):
    url = repository_of_checkout(tmp_path / "kiln")
    check_cpp_example(configure_cpp_example(tmp_path / "app", "FetchContent", f"-DKILN_URL={url}"))
