// How kiln::Client splits texts into requests and joins the responses, against a scripted server.

#include <grpcpp/grpcpp.h>

#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "kiln/client.h"
#include "kiln/internal/input_positions.h"
#include "kiln/v1/text.grpc.pb.h"
#include "tests/client/fake_services.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace kiln {
namespace {

using absl::StatusCode;
using test::Fails;
using test::IsInvalid;
using test::IsOk;
using test::Must;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

// A text is a number, which is its score. It is cut if it ends in "+", and refused if it is "bad".
class Numbers final : public v1::Text::Service {
 public:
  grpc::Status Embed(grpc::ServerContext* context, const v1::EmbedRequest* request,
                     v1::EmbedResponse* response) override {
    for (const std::string& text : request->texts()) {
      auto& values = *response->add_embeddings()->mutable_values();
      values.Add(std::strtof(text.c_str(), nullptr));
      values.Add(static_cast<float>(version));
    }
    return Report(*context, *request, *response->mutable_report());
  }

  grpc::Status EmbedSparse(grpc::ServerContext* context, const v1::EmbedSparseRequest* request,
                           v1::EmbedSparseResponse* response) override {
    for (const std::string& text : request->texts()) {
      response->add_embeddings()->add_indices(std::stoi(request->options().prompt() + text));
    }
    return Report(*context, *request, *response->mutable_report());
  }

  grpc::Status EmbedTokens(grpc::ServerContext* context, const v1::EmbedTokensRequest* request,
                           v1::EmbedTokensResponse* response) override {
    for (const std::string& text : request->texts()) {
      response->add_embeddings()->set_width(std::stoi(request->options().prompt() + text));
    }
    return Report(*context, *request, *response->mutable_report());
  }

  grpc::Status Rerank(grpc::ServerContext* context, const v1::RerankRequest* request,
                      v1::RerankResponse* response) override {
    for (int i = 0; i < request->texts_size(); ++i) {
      v1::RerankResponse::Result& result = *response->add_results();
      result.set_index(i);
      result.set_score(std::stof(request->texts(i)));
    }
    return Report(*context, *request, *response->mutable_report());
  }

  grpc::Status Classify(grpc::ServerContext* context, const v1::ClassifyRequest* request,
                        v1::ClassifyResponse* response) override {
    for (int i = 0; i < request->texts_size(); ++i) {
      response->add_results()->add_labels()->set_label(request->texts(i) + "/" + request->pairs(i));
    }
    return Report(*context, *request, *response->mutable_report());
  }

  int64_t version = 1;
  int most_texts = 2048;
  test::Overload overload;
  int outages = 0;
  // Runs after each request that succeeds.
  std::function<void()> answered = [] {};
  // Of the requests that succeeded.
  std::vector<int> sizes;
  std::vector<std::string> traces;

 private:
  template <typename Request>
  grpc::Status Report(grpc::ServerContext& context, const Request& request,
                      v1::TextReport& report) {
    if (overload.Refuses()) return overload.Refusal(context);
    if (outages-- > 0) return {grpc::StatusCode::UNAVAILABLE, "not now"};
    if (request.texts_size() > most_texts) return {grpc::StatusCode::RESOURCE_EXHAUSTED, "many"};
    if (request.options().has_version() && request.options().version() != version) {
      return {grpc::StatusCode::NOT_FOUND, "no such version"};
    }
    for (int i = 0; i < request.texts_size(); ++i) {
      if (request.texts(i).ends_with('+')) report.add_truncated(i);
      if (request.texts(i) != "bad") continue;
      return {grpc::StatusCode::INVALID_ARGUMENT, absl::StrCat("texts[", i, "] is bad")};
    }
    report.set_model("numbers");
    report.set_version(version);
    report.set_tokens(3 * request.texts_size());
    report.add_warnings("doubtful");
    sizes.push_back(request.texts_size());
    for (const auto& [key, value] : context.client_metadata()) {
      if (key == "traceparent") traces.emplace_back(value.begin(), value.end());
    }
    answered();
    return grpc::Status::OK;
  }
};

std::vector<std::string> Counting(int count) {
  std::vector<std::string> texts(count);
  for (int i = 0; i < count; ++i) texts[i] = absl::StrCat(i);
  return texts;
}

class ClientTextTest : public testing::Test {
 protected:
  const test::TemporaryFolder sockets;
  const std::string address = "unix:" + (sockets.path() / "socket").native();
  Numbers numbers;
  const std::unique_ptr<grpc::Server> server =
      grpc::ServerBuilder()
          .AddListeningPort(address, grpc::InsecureServerCredentials())
          .RegisterService(&numbers)
          .BuildAndStart();
  const Client client = Must(Client::Create(address));
};

TEST_F(ClientTextTest, ManyTextsGetTheResponseOfOneRequest) {
  std::vector<std::string> texts = Counting(600);
  texts[3] += "+";
  texts[599] += "+";
  std::vector<std::pair<uint64_t, uint64_t>> steps;
  const auto progress = [&](uint64_t done, uint64_t total) { steps.emplace_back(done, total); };
  const v1::EmbedResponse response = Must(client.Embed("", texts, {}, {.progress = progress}));
  ASSERT_EQ(response.embeddings_size(), 600);
  for (int i = 0; i < 600; ++i) EXPECT_THAT(response.embeddings(i).values(), ElementsAre(i, 1));
  EXPECT_EQ(response.report().model(), "numbers");
  EXPECT_EQ(response.report().tokens(), 1800);
  EXPECT_THAT(response.report().truncated(), ElementsAre(3, 599));
  EXPECT_THAT(response.report().warnings(), ElementsAre("doubtful"));
  EXPECT_THAT(steps, ElementsAre(Pair(256, 600), Pair(512, 600), Pair(600, 600)));
}

TEST_F(ClientTextTest, SparseAndTokenVectorsAreJoinedAndRetried) {
  numbers.outages = 1;
  const auto sparse = Must(client.EmbedSparse("", Counting(300), {.prompt = "-"}));
  EXPECT_THAT(sparse.embeddings(299).indices(), ElementsAre(-299));
  numbers.outages = 1;
  EXPECT_EQ(Must(client.EmbedTokens("", Counting(40), {.prompt = "7"})).embeddings(39).width(),
            739);
  EXPECT_THAT(numbers.sizes, ElementsAre(256, 44, 32, 8));
}

TEST_F(ClientTextTest, LongTextsGoInSmallerRequests) {
  const std::string large(400 << 10, '1');
  EXPECT_THAT(client.Embed("", {large, large, large, std::string(2 << 20, '1'), "1"}), IsOk());
  EXPECT_THAT(numbers.sizes, ElementsAre(2, 1, 1, 1));
}

TEST_F(ClientTextTest, RequestsShrinkToTheServersLimit) {
  numbers.most_texts = 40;
  EXPECT_EQ(Must(client.Embed("", Counting(100))).embeddings_size(), 100);
  EXPECT_THAT(numbers.sizes, ElementsAre(25, 25, 25, 25));
  numbers.most_texts = 0;
  EXPECT_THAT(client.Embed("", Counting(100)), Fails(StatusCode::kResourceExhausted, "many"));
}

TEST_F(ClientTextTest, RankingsAreMergedWithTiesInOrder) {
  std::vector<std::string> texts = Counting(600);
  texts[0] = "nan";
  texts[5] = texts[300] = "1000";
  const v1::RerankResponse best = Must(client.Rerank("", "query", texts, {.top_k = 3}));
  std::vector<std::pair<int, float>> ranked;
  for (const auto& result : best.results()) ranked.emplace_back(result.index(), result.score());
  EXPECT_THAT(ranked, ElementsAre(Pair(5, 1000), Pair(300, 1000), Pair(599, 599)));
  EXPECT_EQ(Must(client.Rerank("", "query", texts)).results(599).index(), 0);
}

TEST_F(ClientTextTest, PairsStayWithTheirTexts) {
  const std::vector<std::string> texts = Counting(300);
  const v1::ClassifyResponse response = Must(client.Classify("", texts, {.pairs = texts}));
  EXPECT_EQ(response.results(299).labels(0).label(), "299/299");
  EXPECT_THAT(client.Classify("", texts, {.pairs = {"1"}}), IsInvalid("300 texts, but 1 pairs"));
}

TEST_F(ClientTextTest, ANewVersionAnswersAllOfTheTextsOrNone) {
  numbers.answered = [&] { numbers.version = 2; };
  const v1::EmbedResponse response = Must(client.Embed("", Counting(300)));
  EXPECT_EQ(response.report().version(), 2);
  EXPECT_EQ(response.report().tokens(), 900);
  ASSERT_EQ(response.embeddings_size(), 300);
  EXPECT_THAT(response.embeddings(0).values(), ElementsAre(0, 2));

  numbers.answered = [&] { ++numbers.version; };
  EXPECT_THAT(client.Embed("", Counting(300), {}, {.version = 2}), Fails(StatusCode::kNotFound));
  EXPECT_THAT(client.Embed("", Counting(300)), Fails(StatusCode::kNotFound));
}

TEST_F(ClientTextTest, AnErrorNamesATextByItsPlaceInTheCall) {
  std::vector<std::string> texts = Counting(600);
  texts[520] = "bad";
  EXPECT_THAT(client.Embed("", texts), IsInvalid("texts[520] is bad"));
}

TEST_F(ClientTextTest, WhatCannotBeSentIsRefusedBeforeAnyRequest) {
  std::vector<std::string> texts = Counting(600);
  texts[520] = "caf\xe9";
  EXPECT_THAT(client.Embed("", texts), IsInvalid("texts[520] is not UTF-8, from its byte 3"));
  EXPECT_THAT(client.Rerank("", "\xff", {"1"}), IsInvalid("the query is not UTF-8"));
  EXPECT_THAT(client.Embed("", {"1"}, {.text = {.prompt_name = "a", .prompt = ""}}),
              IsInvalid("not both"));
  EXPECT_THAT(numbers.sizes, IsEmpty());
}

TEST_F(ClientTextTest, OverloadAndOutagesAreRetried) {
  numbers.overload.refusals = 2;
  numbers.outages = 1;
  EXPECT_THAT(client.Embed("", Counting(4)), IsOk());
  EXPECT_THAT(numbers.sizes, ElementsAre(4));
}

TEST_F(ClientTextTest, TheRequestsShareOneDeadline) {
  constexpr absl::Duration kTimeout = absl::Milliseconds(100);
  const Client hasty = Must(Client::Create(address, {.timeout = kTimeout}));
  const auto use_it_up = [&](uint64_t /*done*/, uint64_t /*total*/) { absl::SleepFor(kTimeout); };
  EXPECT_THAT(hasty.Embed("", Counting(300), {}, {.progress = use_it_up}),
              Fails(StatusCode::kDeadlineExceeded));
}

TEST_F(ClientTextTest, EachRequestCarriesATraceThatCanBeSent) {
  EXPECT_THAT(client.Embed("", Counting(300), {}, {.traceparent = "00-ab"}), IsOk());
  EXPECT_THAT(client.Embed("", Counting(1), {}, {.traceparent = "two\nlines"}), IsOk());
  EXPECT_THAT(numbers.traces, ElementsAre("00-ab", "00-ab"));
}

TEST(InputPositionsTest, OnlyPositionsOfInputsAreRenamed) {
  const auto name = [](std::string_view list, int64_t at) { return absl::StrCat(list, "#", at); };
  EXPECT_EQ(
      client_internal::RenameInputs("x[1] texts[2], pairs[30] images[5] texts[] texts[4", name),
      "x[1] texts#2, pairs#30 images#5 texts[] texts[4");
}

}  // namespace
}  // namespace kiln
