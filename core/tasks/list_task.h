// What the tasks share that have a list of texts, or of images, and a result for each.

#pragma once

#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "core/tasks/task.h"
#include "kiln/v1/text.pb.h"

namespace kiln {

class ListTask : public Task {
 public:
  absl::Status Begin(const Model& model, const Limits& limits) final;
  bool ended() const final { return ended_; }

  virtual int count() const = 0;

  // For a task that has only some items of its caller's list: gives the position of each there.
  void Renumber(std::vector<int> positions) { positions_ = std::move(positions); }
  int PositionOf(int index) const { return positions_.empty() ? index : positions_[index]; }
  // `status` with "texts[2]: " before its message. The clients renumber that when they have split a
  // request.
  absl::Status AboutItem(int index, const absl::Status& status) const;

  // Counts `bytes` more of the reply, and fails if it has become too large. They are its size as a
  // message and encoded, in the longest form that a protocol has.
  absl::Status Charge(size_t bytes);
  size_t reply_bytes() const { return reply_bytes_; }

  // Completes `report` and `response`, once the task has the result of each item.
  void End(v1::TextReport report, Response& response);

 protected:
  // "texts" or "images".
  virtual std::string_view noun() const = 0;
  virtual absl::Status CheckItems(const Model& model, const Limits& limits) = 0;
  virtual absl::Cord Encode(v1::TextReport report) = 0;

  // The memory to reserve for a reply that may be charged up to `more` bytes yet. From now on,
  // Charge() keeps the reply within what could be reserved.
  size_t BoundReply(size_t more, const Engine& engine);

 private:
  std::vector<int> positions_;
  size_t output_limit_ = 0;
  size_t most_reply_bytes_ = 0;
  size_t reply_bytes_ = 0;
  bool ended_ = false;
};

}  // namespace kiln
