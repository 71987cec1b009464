#include "core/record/syntax/emitter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <msgpack/pack.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/record/syntax/parse.h"

namespace kiln {
namespace {

class MessagePack final : public Emitter {
 public:
  using Emitter::Emitter;

  void OpenMap(size_t members) override { packer_.pack_map(Length(members)); }
  void OpenList(size_t items) override { packer_.pack_array(Length(items)); }
  void Close() override {}
  void Key(std::string_view key) override { Text(key); }
  void Nil() override { packer_.pack_nil(); }
  void UnitStruct() override { OpenList(0); }
  void Text(std::string_view text) override {
    packer_.pack_str(Length(text.size()));
    Append(text);
  }
  void ByteString(std::string_view bytes) override {
    packer_.pack_bin(Length(bytes.size()));
    Append(bytes);
  }
  void Number(bool value) override { value ? packer_.pack_true() : packer_.pack_false(); }
  void Number(int64_t value) override { packer_.pack_int64(value); }
  void Number(uint64_t value) override { packer_.pack_uint64(value); }
  void Number(float value) override { Float('\xca', value); }
  void Number(double value) override { Float('\xcb', value); }

  // For the packer.
  void write(const char* data, size_t size) { Append({data, size}); }

 private:
  uint32_t Length(size_t length) {
    if (!std::in_range<uint32_t>(length)) {
      Fail(absl::OutOfRangeError(absl::StrCat(
          "its length of ", length, " is past MessagePack's 32 bits; write burnpack instead")));
    }
    return static_cast<uint32_t>(length);
  }

  // Some releases of the packer turn a float that is a whole number into an integer.
  template <typename T>
  void Float(char marker, T value) {
    auto bytes = std::bit_cast<std::array<char, sizeof value>>(value);
    std::ranges::reverse(bytes);
    write(&marker, 1);
    write(bytes.data(), bytes.size());
  }

  msgpack::packer<MessagePack> packer_{*this};
};

class Json final : public Emitter {
 public:
  using Emitter::Emitter;

  void OpenMap(size_t /*members*/) override { Open("{", '}'); }
  void OpenList(size_t /*items*/) override { Open("[", ']'); }
  void Close() override {
    const char closer = closers_.back();
    closers_.pop_back();
    if (closer == '}') {
      indent_.resize(indent_.size() - 2);
      if (needs_comma_) Append(indent_);
    }
    Append({&closer, 1});
    if (closers_.empty()) Append("\n");
    needs_comma_ = true;
  }
  void Key(std::string_view key) override {
    Value(absl::StrCat(indent_, JsonString(key), ": "));
    needs_comma_ = false;
  }
  void Nil() override { Value("null"); }
  void UnitStruct() override { Nil(); }
  void Text(std::string_view text) override { Value(JsonString(text)); }
  void ByteString(std::string_view bytes) override {
    OpenList(bytes.size());
    for (const char byte : bytes) Digits(static_cast<uint8_t>(byte));
    Close();
  }
  void Number(bool value) override { Value(value ? "true" : "false"); }
  void Number(int64_t value) override { Digits(value); }
  void Number(uint64_t value) override { Digits(value); }
  void Number(float value) override { Digits(value); }
  void Number(double value) override { Digits(value); }

 private:
  void Value(std::string_view text) {
    if (std::exchange(needs_comma_, true)) Append(",");
    Append(text);
  }

  void Open(std::string_view opener, char closer) {
    Value(opener);
    needs_comma_ = false;
    closers_ += closer;
    if (closer == '}') indent_ += "  ";
  }

  // Writes the fewest digits that read back as the same value.
  template <typename T>
  void Digits(T value) {
    char buffer[32];
    const std::string_view text(buffer, std::to_chars(buffer, std::end(buffer), value).ptr);
    Value(text);
    if constexpr (std::is_floating_point_v<T>) {
      if (!std::isfinite(value)) {
        Fail(absl::OutOfRangeError(
            absl::StrCat("it holds ", text, ", for which JSON has no number")));
      }
      if (text.find_first_of(".e") == std::string_view::npos) Append(".0");
    }
  }

  std::string closers_;  // Of every open map and list, outermost first.
  std::string indent_ = "\n";
  bool needs_comma_ = false;
};

}  // namespace

std::unique_ptr<Emitter> MessagePackEmitter(ByteSink sink) {
  return std::make_unique<MessagePack>(sink);
}

std::unique_ptr<Emitter> JsonEmitter(ByteSink sink) { return std::make_unique<Json>(sink); }

}  // namespace kiln
