// Embed, for a list of texts and images together: first all the images, and then all the texts.

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/tasks/tasks.h"

namespace kiln {
namespace {

std::vector<int> PositionsOf(const std::vector<bool>& flags, bool wanted) {
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(flags); ++i) {
    if (flags[i] == wanted) positions.push_back(i);
  }
  return positions;
}

class MixedEmbedTask final : public Task {
 public:
  MixedEmbedTask(v1::EmbedRequest texts, v1::EmbedImagesRequest images,
                 const std::vector<bool>& is_image,
                 Encoding<v1::EmbedRequest, v1::EmbedResponse> encode)
      : encode_(std::move(encode)) {
    for (size_t i = 0; i < is_image.size(); ++i) merged_.add_embeddings();
    images_ = MakeTask(std::move(images), [this](const v1::EmbedImagesRequest& /*request*/,
                                                 const v1::EmbedResponse& response) {
      Merge(*images_, response);
      return absl::Cord();
    });
    texts_ = MakeTask(std::move(texts),
                      [this](const v1::EmbedRequest& request, const v1::EmbedResponse& response) {
                        Merge(*texts_, response);
                        return encode_(request, merged_);
                      });
    images_->Renumber(PositionsOf(is_image, true));
    texts_->Renumber(PositionsOf(is_image, false));
  }

  Target target() const override {
    Target target = texts_->target();
    target.ability.image = images_->target().ability.image;
    return target;
  }

  absl::Status Begin(const Model& model, const Limits& limits) override {
    ABSL_RETURN_IF_ERROR(images_->Begin(model, limits));
    ABSL_RETURN_IF_ERROR(texts_->Begin(model, limits));
    // The two parts are one reply, with one limit.
    return texts_->Charge(images_->reply_bytes());
  }

  absl::StatusOr<Engine::TaskWork> PlanWork(const Engine& engine, Job& job) override {
    ABSL_ASSIGN_OR_RETURN(Engine::TaskWork work,
                          (images_->ended() ? texts_ : images_)->PlanWork(engine, job));
    // `merged_` has a second copy of each vector, which is under a quarter of what that was
    // charged.
    work.held_bytes += work.held_bytes / 4;
    return work;
  }

  bool ended() const override { return texts_->ended(); }

 private:
  // The later report has the warnings of both parts.
  void Merge(const ListTask& part, const v1::EmbedResponse& response) {
    for (int index = 0; index < part.count(); ++index) {
      *merged_.mutable_embeddings(part.PositionOf(index)) = response.embeddings(index);
    }
    *merged_.mutable_report() = response.report();
  }

  Encoding<v1::EmbedRequest, v1::EmbedResponse> encode_;
  std::unique_ptr<ListTask> images_;
  std::unique_ptr<ListTask> texts_;
  v1::EmbedResponse merged_;
};

}  // namespace

std::unique_ptr<Task> MakeMixedTask(v1::EmbedRequest texts, v1::EmbedImagesRequest images,
                                    const std::vector<bool>& is_image,
                                    Encoding<v1::EmbedRequest, v1::EmbedResponse> encode) {
  return std::make_unique<MixedEmbedTask>(std::move(texts), std::move(images), is_image,
                                          std::move(encode));
}

}  // namespace kiln
