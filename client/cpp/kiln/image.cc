// The Client's calls that take images, each as the requests that its images need.

#include "kiln/image.h"

#include <span>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kiln/client.h"
#include "kiln/internal/task_call.h"
#include "kiln/v1/image.pb.h"

namespace kiln {
namespace {

// What one request holds, unless one image is larger. The Python client has the same bounds.
constexpr int kMostImages = 32;
constexpr size_t kMostImageBytes = 8 << 20;

// All the images of a call, as SendInputs() takes them.
struct CallImages {
  int size() const { return static_cast<int>(images.size()); }

  template <typename Request>
  int Fill(int first, int count, Request& request) const {
    size_t bytes = 0;
    for (int i = first; i < size() && i - first < count; ++i) {
      bytes += images[i].size();
      if (i > first && bytes > kMostImageBytes) break;
      request.add_images(images[i]);
    }
    return request.images_size();
  }

  // A request that was refused unread has no image named.
  static absl::Status TooLarge(const absl::Status& refusal) {
    if (absl::StrContains(refusal.message(), "images[")) return refusal;
    return {refusal.code(), absl::StrCat("images[0]: ", refusal.message())};
  }

  std::span<const std::string> images;
  int most = kMostImages;
};

// A request without its images.
template <typename Request>
Request ImageHeader(std::string_view model, const CallOptions& options) {
  Request request;
  request.set_model(model);
  request.mutable_options()->set_id(options.id);
  if (options.version) request.mutable_options()->set_version(*options.version);
  return request;
}

}  // namespace

absl::StatusOr<v1::EmbedResponse> Client::EmbedImages(std::string_view model,
                                                      const std::vector<std::string>& images,
                                                      const EmbedImagesSettings& settings,
                                                      const CallOptions& options) const {
  auto header = ImageHeader<v1::EmbedImagesRequest>(model, options);
  if (settings.dimensions) header.set_dimensions(*settings.dimensions);
  header.set_normalize(settings.normalize);
  return client_internal::SendInputs<v1::EmbedResponse>(*connection_, "/kiln.v1.Image/Embed",
                                                        header, CallImages{images}, options);
}

absl::StatusOr<v1::ClassifyResponse> Client::ClassifyImages(std::string_view model,
                                                            const std::vector<std::string>& images,
                                                            const ClassifyImagesSettings& settings,
                                                            const CallOptions& options) const {
  auto header = ImageHeader<v1::ClassifyImagesRequest>(model, options);
  if (settings.top_k) header.set_top_k(*settings.top_k);
  header.set_scores(settings.scores);
  return client_internal::SendInputs<v1::ClassifyResponse>(*connection_, "/kiln.v1.Image/Classify",
                                                           header, CallImages{images}, options);
}

}  // namespace kiln
