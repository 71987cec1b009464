#include "server/grpc/router.h"

#include <grpc/grpc_security.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "core/tensor/text.h"
#include "server/api/messages.h"

namespace kiln {
namespace {

class Refuser final : public grpc::ServerGenericBidiReactor {
 public:
  explicit Refuser(const absl::Status& status) { Finish(ToGrpc(status)); }
  void OnDone() override { delete this; }
};

// A hash of the connection that a call came on.
size_t ConnectionOf(grpc::CallbackServerContext& context) {
  const std::string peer = context.peer();
  if (!peer.starts_with("unix")) return absl::HashOf(peer);
  // These peers have no names, but each connection has a security context of its own.
  grpc_auth_context* security = grpc_call_auth_context(context.c_call());
  const size_t hash = absl::HashOf(security);
  grpc_auth_context_release(security);
  return hash;
}

ReadSlots::Options SlotOptions(const Settings& settings) {
  // As many reads as would fit if each turned out to be of the largest size.
  const size_t fit = settings.limits.admitted_bytes / settings.limits.request_bytes;
  return {.slots = std::max<size_t>(4, fit),
          .timeout = absl::ToChronoNanoseconds(settings.read_timeout)};
}

}  // namespace

RequestPath::RequestPath(ServerState& state)
    : state(state), slots(SlotOptions(state.settings)), stream_turns(SlotOptions(state.settings)) {}

void RequestPath::Add(std::span<const Method> methods) {
  methods_.insert(methods_.end(), methods.begin(), methods.end());
}

grpc::ServerGenericBidiReactor* RequestPath::CreateReactor(
    grpc::GenericCallbackServerContext* context) {
  const auto refuse = [&](std::string_view method, const absl::Status& status) {
    state.recorder.Record({method}, status);
    return new Refuser(status);
  };
  const auto method = std::ranges::find(methods_, context->method(), &Method::path);
  if (method == methods_.end()) {
    return refuse("unknown", absl::UnimplementedError(
                                 absl::StrCat("there is no method ", Quoted(context->method()))));
  }
  Admission& admission = state.engine.admission();
  absl::StatusOr<Admission::Ticket> ticket =
      method->streams ? admission.Admit(0) : admission.AdmitUnread(ConnectionOf(*context));
  if (!ticket.ok()) return refuse(method->name(), ticket.status());
  return (method->streams ? StartStreamCall : StartUnaryCall)(*this, *method, *context,
                                                              *std::move(ticket));
}

absl::Time DeadlineOf(const grpc::CallbackServerContext& context) {
  const auto deadline = context.deadline();
  return deadline == std::chrono::system_clock::time_point::max() ? absl::InfiniteFuture()
                                                                  : absl::FromChrono(deadline);
}

}  // namespace kiln
