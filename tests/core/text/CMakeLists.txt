kiln_test(text_test kiln_text)
