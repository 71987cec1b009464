#include "core/text/tokenizer.h"

#include "tests/support/files.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;

TEST(Tokenizer, EncodesAPairFromABareVocabulary) {
  const TemporaryFolder folder;
  folder.Write("config.json", R"({"model_type": "bert"})");
  folder.Write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nkiln\n##s\nfire\n");
  const auto tokenizer = Must(Tokenizer::Load(folder.path(), {}));
  const Tokens tokens = Must(tokenizer->Encode("Kilns", "fire clay", {}));
  EXPECT_THAT(tokens.ids, ElementsAre(2, 5, 6, 3, 7, 1, 3));
  EXPECT_THAT(tokens.type_ids, ElementsAre(0, 0, 0, 0, 1, 1, 1));
}

}  // namespace
}  // namespace kiln::test
