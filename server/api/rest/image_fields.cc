#include "server/api/rest/image_fields.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/tasks/data_url.h"
#include "server/api/rest/text_fields.h"

namespace kiln {
namespace {

template <typename Reply>
auto EncodingOf(const Route::Decoded& decoded, ReplyWriter<Reply> write) {
  return JsonEncoding(decoded,
                      [write = std::move(write)](const auto& /*request*/, const Reply& response,
                                                 JsonWriter& json) { write(response, json); });
}

absl::Status CheckNoTextOptions(const v1::TextOptions& options) {
  const std::string_view name = options.has_truncate() ? "truncate"
                                : options.cut_side() != v1::TextModel::SIDE_UNSPECIFIED
                                    ? "truncation_direction"
                                : options.has_max_tokens()  ? "max_tokens"
                                : options.has_prompt_name() ? "prompt_name"
                                : options.has_prompt()      ? "prompt"
                                                            : "";
  if (name.empty()) return absl::OkStatus();
  return Invalid(name, " is for texts, but the request has only images; leave it out");
}

// Moves the texts that are images into `images`, decoded, and says which they were. Each is decoded
// within the memory that parsing the body had reserved.
template <typename TextQuestion, typename ImageQuestion>
absl::StatusOr<std::vector<bool>> TakeImages(TextQuestion& texts, ImageQuestion& images) {
  if (texts.texts().empty()) return NoTexts();
  images.set_model(texts.model());
  if (texts.options().has_version())
    images.mutable_options()->set_version(texts.options().version());
  std::vector<bool> is_image;
  Task::Texts all;
  all.Swap(texts.mutable_texts());
  for (std::string& text : all) {
    is_image.push_back(IsImageUrl(text));
    if (!is_image.back()) {
      texts.add_texts(std::move(text));
      continue;
    }
    absl::StatusOr<std::string> file = DecodeImageText(std::move(text));
    if (!file.ok()) return About(absl::StrCat("images[", is_image.size() - 1, "]"), file.status());
    images.add_images(*std::move(file));
  }
  if (texts.texts().empty()) {
    ABSL_RETURN_IF_ERROR(CheckNoTextOptions(texts.options()));
  }
  return is_image;
}

template <typename Question, typename Reply>
absl::Status RunImageBody(const absl::Cord& body, Question request, const Route::Decoded& decoded,
                          ReplyWriter<Reply> write) {
  v1::TextOptions options;
  ABSL_RETURN_IF_ERROR(TakeTarget(*decoded.http, *request.mutable_model(), options));
  if (options.has_version()) request.mutable_options()->set_version(options.version());
  ABSL_RETURN_IF_ERROR(decoded.reserve(body.size()));
  absl::CopyCordToString(body, request.add_images());
  decoded.task = MakeTask(std::move(request), EncodingOf(decoded, std::move(write)));
  return absl::OkStatus();
}

}  // namespace

absl::Status RunEmbedTask(v1::EmbedRequest request, const Route::Decoded& decoded,
                          ReplyWriter<v1::EmbedResponse> write) {
  v1::EmbedImagesRequest images;
  ABSL_ASSIGN_OR_RETURN(const std::vector<bool> is_image, TakeImages(request, images));
  images.set_normalize(request.normalize());
  if (request.has_dimensions()) images.set_dimensions(request.dimensions());
  auto encode = EncodingOf(decoded, std::move(write));
  if (images.images().empty()) {
    decoded.task = MakeTask(std::move(request), std::move(encode));
  } else if (request.texts().empty()) {
    decoded.task = MakeTask(std::move(images), std::move(encode));
  } else {
    decoded.task =
        MakeMixedTask(std::move(request), std::move(images), is_image, std::move(encode));
  }
  return absl::OkStatus();
}

absl::Status RunClassifyTask(v1::ClassifyRequest request, const Route::Decoded& decoded,
                             ReplyWriter<v1::ClassifyResponse> write) {
  for (int index = 0; index < request.pairs_size(); ++index) {
    const std::string& second = request.pairs(index);
    if (second.empty() || (!IsImageUrl(second) && !IsImageUrl(request.texts(index)))) continue;
    return Invalid("input ", index, " is a pair that has an image, but a pair is two texts. For ",
                   R"(/predict, write a batch as [["data:..."], ["data:..."]])");
  }
  v1::ClassifyImagesRequest images;
  ABSL_ASSIGN_OR_RETURN(const std::vector<bool> is_image, TakeImages(request, images));
  auto encode = EncodingOf(decoded, std::move(write));
  if (images.images().empty()) {
    decoded.task = MakeTask(std::move(request), std::move(encode));
    return absl::OkStatus();
  }
  if (!request.texts().empty()) {
    return Invalid("input ", std::find(is_image.begin(), is_image.end(), false) - is_image.begin(),
                   " is a text, but others are images, and a request classifies one kind; ",
                   kHowToSendImages);
  }
  images.set_scores(request.scores());
  if (request.has_top_k()) images.set_top_k(request.top_k());
  decoded.task = MakeTask(std::move(images), std::move(encode));
  return absl::OkStatus();
}

absl::Status EmbedImageBody(const absl::Cord& body, const Route::Decoded& decoded,
                            ReplyWriter<v1::EmbedResponse> write) {
  v1::EmbedImagesRequest request;
  request.set_normalize(true);
  return RunImageBody(body, std::move(request), decoded, std::move(write));
}

absl::Status ClassifyImageBody(const absl::Cord& body, int top_k, const Route::Decoded& decoded,
                               ReplyWriter<v1::ClassifyResponse> write) {
  v1::ClassifyImagesRequest request;
  request.set_top_k(top_k);
  return RunImageBody(body, std::move(request), decoded, std::move(write));
}

}  // namespace kiln
