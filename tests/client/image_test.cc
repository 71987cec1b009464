// How kiln::Client splits images into requests and joins the responses, against a scripted server.

#include <grpcpp/grpcpp.h>

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kiln/client.h"
#include "kiln/v1/image.grpc.pb.h"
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

// An image's vector is its length and the version, and it is refused if it is "bad".
class Lengths final : public v1::Image::Service {
 public:
  grpc::Status Embed(grpc::ServerContext* context, const v1::EmbedImagesRequest* request,
                     v1::EmbedResponse* response) override {
    last_embed = *request;
    for (const std::string& image : request->images()) {
      auto& values = *response->add_embeddings()->mutable_values();
      values.Add(static_cast<float>(image.size()));
      values.Add(static_cast<float>(version));
    }
    return Report(*context, *request, *response->mutable_report());
  }

  grpc::Status Classify(grpc::ServerContext* context, const v1::ClassifyImagesRequest* request,
                        v1::ClassifyResponse* response) override {
    for (const std::string& image : request->images()) {
      response->add_results()->add_labels()->set_label(absl::StrCat(
          image.size(), " top ", request->top_k(), " ", v1::Scores_Name(request->scores())));
    }
    return Report(*context, *request, *response->mutable_report());
  }

  int64_t version = 1;
  test::Overload overload;
  int outages = 0;
  // Runs after each request that succeeds.
  std::function<void()> answered = [] {};
  // Of the requests that succeeded.
  std::vector<int> sizes;
  v1::EmbedImagesRequest last_embed;

 private:
  template <typename Request>
  grpc::Status Report(grpc::ServerContext& context, const Request& request,
                      v1::TextReport& report) {
    if (overload.Refuses()) return overload.Refusal(context);
    if (outages-- > 0) return {grpc::StatusCode::UNAVAILABLE, "not now"};
    if (request.options().has_version() && request.options().version() != version) {
      return {grpc::StatusCode::NOT_FOUND, "no such version"};
    }
    for (int i = 0; i < request.images_size(); ++i) {
      if (request.images(i) != "bad") continue;
      return {grpc::StatusCode::INVALID_ARGUMENT, absl::StrCat("images[", i, "] is bad")};
    }
    report.set_model("lengths");
    report.set_version(version);
    sizes.push_back(request.images_size());
    answered();
    return grpc::Status::OK;
  }
};

// Image i has i bytes, which are not UTF-8.
std::vector<std::string> GrowingImages(int count) {
  std::vector<std::string> images(count);
  for (int i = 0; i < count; ++i) images[i].assign(i, '\xff');
  return images;
}

class ClientImageTest : public testing::Test {
 protected:
  static constexpr int kLargestRequest = 10 << 20;

  const test::TemporaryFolder sockets;
  const std::string address = "unix:" + (sockets.path() / "socket").native();
  Lengths lengths;
  const std::unique_ptr<grpc::Server> server =
      grpc::ServerBuilder()
          .AddListeningPort(address, grpc::InsecureServerCredentials())
          .SetMaxReceiveMessageSize(kLargestRequest)
          .RegisterService(&lengths)
          .BuildAndStart();
  const Client client = Must(Client::Create(address));
};

TEST_F(ClientImageTest, ManyImagesGetTheResponseOfOneRequest) {
  std::vector<uint64_t> steps;
  const auto progress = [&](uint64_t done, uint64_t /*total*/) { steps.push_back(done); };
  const v1::EmbedResponse response =
      Must(client.EmbedImages("", GrowingImages(70), {.dimensions = 2, .normalize = true},
                              {.id = "mine", .progress = progress}));
  ASSERT_EQ(response.embeddings_size(), 70);
  for (int i = 0; i < 70; ++i) EXPECT_THAT(response.embeddings(i).values(), ElementsAre(i, 1));
  EXPECT_THAT(steps, ElementsAre(32, 64, 70));
  EXPECT_EQ(lengths.last_embed.model(), "lengths");
  EXPECT_EQ(lengths.last_embed.options().id(), "mine");
  EXPECT_EQ(lengths.last_embed.dimensions(), 2);
  EXPECT_TRUE(lengths.last_embed.normalize());
}

TEST_F(ClientImageTest, LargeImagesGoInSmallerRequests) {
  const std::string large(3 << 20, '1');
  EXPECT_THAT(client.EmbedImages("", {large, large, large, std::string(9 << 20, '1'), "1"}),
              IsOk());
  EXPECT_THAT(lengths.sizes, ElementsAre(2, 1, 1, 1));
}

TEST_F(ClientImageTest, AnErrorNamesAnImageByItsPlaceInTheCall) {
  std::vector<std::string> images = GrowingImages(70);
  images[40] = "bad";
  EXPECT_THAT(client.ClassifyImages("", images), IsInvalid("images[40] is bad"));
  images[40].resize(kLargestRequest);
  EXPECT_THAT(client.ClassifyImages("", images),
              Fails(StatusCode::kResourceExhausted, "images[40]: "));
}

TEST_F(ClientImageTest, ANewVersionAnswersAllOfTheImages) {
  lengths.answered = [&] { lengths.version = 2; };
  const v1::EmbedResponse response = Must(client.EmbedImages("", GrowingImages(40)));
  ASSERT_EQ(response.embeddings_size(), 40);
  EXPECT_THAT(response.embeddings(0).values(), ElementsAre(0, 2));
  EXPECT_THAT(client.EmbedImages("", {"1"}, {}, {.version = 1}), Fails(StatusCode::kNotFound));
}

TEST_F(ClientImageTest, OverloadAndOutagesAreRetried) {
  lengths.overload.refusals = 2;
  lengths.outages = 1;
  const auto response = Must(client.ClassifyImages("", {"four"}, {.top_k = 3, .scores = v1::RAW}));
  EXPECT_EQ(response.results(0).labels(0).label(), "4 top 3 RAW");
  lengths.outages = 1;
  EXPECT_THAT(client.EmbedImages("", {"four"}), IsOk());
}

}  // namespace
}  // namespace kiln
