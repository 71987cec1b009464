// kiln::Client against a scripted server. tests/e2e runs it, in the kiln command, on the real one.

#include "kiln/client.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include <array>
#include <atomic>
#include <future>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/client/fake_services.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using test::Fails;
using test::IsInvalid;
using test::IsOk;
using test::Must;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

// Everything under `folder`, by its path from there.
std::map<std::string, std::string> Contents(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    files[entry.path().lexically_relative(folder)] =
        entry.is_directory() ? "folder" : test::ReadBytes(entry);
  }
  return files;
}

class ClientTest : public testing::Test {
 protected:
  ClientTest() {
    grpc::EnableDefaultHealthCheckService(true);
    server = grpc::ServerBuilder()
                 .AddListeningPort(address, grpc::InsecureServerCredentials())
                 .SetMaxReceiveMessageSize(-1)
                 .RegisterService(&echo)
                 .RegisterService(&store)
                 .BuildAndStart();
  }
  ~ClientTest() override { echo.released.Notify(); }

  const test::TemporaryFolder sockets;
  const test::TemporaryFolder folder;
  const std::string address = "unix:" + (sockets.path() / "socket").native();
  test::Echo echo;
  test::Store store;
  std::unique_ptr<grpc::Server> server;
  const Client client = Must(Client::Create(address));
};

TEST_F(ClientTest, SendsATypedOpWithItsOptions) {
  v1::LayerNorm norm;
  norm.set_epsilon(0.5);
  const CallResult result = Must(
      client.Execute(norm, {MakeTensor<float>("x", {1, 2}, {3, 4}), MakeScalar("n", int8_t{-7})},
                     {.weights = {{"encoder", "layers.0"}}, .version = 9, .id = "first"}));
  EXPECT_THAT(result.warnings, ElementsAre("epsilon 0.5", "encoder:layers.0"));
  EXPECT_EQ(result.id, "first");
  EXPECT_EQ(result.version, 9);
  EXPECT_THAT(Must(result.Values<float>("x")), ElementsAre(3, 4));
  EXPECT_THAT(Must(result.Output("x")).shape(), ElementsAre(1, 2));
  EXPECT_THAT(Must(result.Values<int8_t>("n")), ElementsAre(-7));
  EXPECT_THAT(result.Values<int32_t>("x"), IsInvalid("FP32", "INT32"));
  EXPECT_THAT(result.Output("y"), Fails(StatusCode::kNotFound, "y", "x, n"));

  v1::Op wrapped;
  *wrapped.mutable_layer_norm() = norm;
  EXPECT_THAT(Must(client.Execute(wrapped, {})).warnings, ElementsAre("epsilon 0.5", ":"));
}

TEST_F(ClientTest, RefusesOptionsThatItWouldHaveToIgnore) {
  EXPECT_THAT(client.Execute(v1::Tensor(), {}), IsInvalid("kiln.v1.Tensor is not an op"));
  EXPECT_THAT(client.Execute(v1::LayerNorm(), {}, {.version = 2}), IsInvalid("version"));
  EXPECT_THAT(client.Infer("m", {}, {.weights = {{"m", "."}}}), IsInvalid("weights"));
  EXPECT_THAT(client.Execute(v1::Softmax(), {}), IsInvalid("softmax or log_softmax"));
}

TEST_F(ClientTest, TakesRepliesPastGrpcsDefaultLimit) {
  const std::vector<float> values(2 << 20, 1.5);
  const CallResult result =
      Must(client.Execute(v1::LayerNorm(), {MakeTensor("x", {2 << 20}, values)}));
  EXPECT_TRUE(Must(result.Values<float>("x")) == values);
}

TEST_F(ClientTest, KeepsTheServersCodeAndMessage) {
  EXPECT_THAT(client.Infer("modèle", {}), Fails(StatusCode::kNotFound, "no modèle"));
}

TEST_F(ClientTest, GivesUpAtTheDeadline) {
  const auto too_late = Fails(StatusCode::kDeadlineExceeded);
  EXPECT_THAT(client.Infer("slow", {}, {.deadline = absl::Now() + absl::Milliseconds(20)}),
              too_late);
  EXPECT_THAT(client.Infer("slow", {}, {.deadline = absl::InfinitePast()}), too_late);
  const Client hasty = Must(Client::Create(address, {.timeout = absl::Milliseconds(20)}));
  EXPECT_THAT(hasty.Infer("slow", {}), too_late);
}

TEST_F(ClientTest, RetriesOnlyWhatIsSafeToRepeat) {
  echo.failures = 2;
  // Larger than what gRPC keeps for a retry by default.
  const v1::Tensor x = MakeTensor("x", {1 << 18}, std::vector<float>(1 << 18));
  EXPECT_THAT(client.Execute(v1::LayerNorm(), {x}), IsOk());
  EXPECT_EQ(echo.calls, 3);
  EXPECT_THAT(client.Unload("busy"), Fails(StatusCode::kUnavailable, "not now"));
  EXPECT_EQ(store.unloads, 1);
}

// Each test runs with a blocking call, and with a started one.
class OverloadTest : public ClientTest, public testing::WithParamInterface<bool> {
 protected:
  static absl::Status Execute(const Client& caller, const CallOptions& options = {}) {
    return (GetParam() ? caller.StartExecute(v1::LayerNorm(), {}, options).Wait()
                       : caller.Execute(v1::LayerNorm(), {}, options))
        .status();
  }

  const test::StatusMatcher refused = Fails(StatusCode::kResourceExhausted, "the server is full");
};

INSTANTIATE_TEST_SUITE_P(Started, OverloadTest, testing::Bool());

TEST_P(OverloadTest, ARefusalIsRetriedAndSoIsAnOutageAfterIt) {
  echo.overload.refusals = 2;
  echo.failures = 1;
  EXPECT_THAT(Execute(client), IsOk());
  EXPECT_EQ(echo.calls, 4);
}

TEST_P(OverloadTest, WhatCanNeverFitIsNotRetried) {
  for (const char* pushback : {"-1", ""}) {
    echo.overload.pushback = pushback;
    echo.overload.refusals = 1;
    const absl::Status status = Execute(client);
    EXPECT_THAT(status, refused) << pushback;
    EXPECT_EQ(RetryDelay(status), std::nullopt) << pushback;
  }
  EXPECT_EQ(echo.calls, 2);
}

TEST_P(OverloadTest, ADelayThatIsTooLongIsLeftToTheCaller) {
  echo.overload.pushback = "2001";
  echo.overload.refusals = 1;
  const absl::Status status = Execute(client);
  EXPECT_THAT(status, refused);
  EXPECT_EQ(RetryDelay(status), absl::Milliseconds(2001));
}

TEST_P(OverloadTest, TheOptionTurnsRetriesOff) {
  echo.overload.refusals = 1;
  const absl::Status status = Execute(Must(Client::Create(address, {.retry_overload = false})));
  EXPECT_THAT(status, refused);
  EXPECT_EQ(RetryDelay(status), absl::ZeroDuration());
}

TEST_P(OverloadTest, ARetryThatMeetsTheDeadlineGivesTheRefusal) {
  echo.overload.refusals = 1;
  const CallOptions options = {.deadline = absl::Now() + absl::Milliseconds(1500)};
  EXPECT_THAT(GetParam() ? client.StartInfer("slow", {}, options).Wait()
                         : client.Infer("slow", {}, options),
              refused);
}

TEST_F(ClientTest, AllCallsOfAClientShareOneRetryBudget) {
  echo.overload.refusals = 1000;
  const std::array<Client, 2> callers = {client, client.Replicas().front()};
  std::vector<PendingCall> calls;
  calls.reserve(120);
  for (int i = 0; i < 120; ++i) calls.push_back(callers[i % 2].StartExecute(v1::LayerNorm(), {}));
  for (const PendingCall& call : calls) {
    EXPECT_THAT(call.Wait(), Fails(StatusCode::kResourceExhausted));
  }
  EXPECT_THAT(client.Execute(v1::LayerNorm(), {}), Fails(StatusCode::kResourceExhausted));
  EXPECT_EQ(echo.calls, 121 + 100);
}

TEST_F(ClientTest, CancellingEndsACallThatWaitsToBeRetried) {
  echo.overload.pushback = "1990";
  echo.overload.refusals = 1;
  const PendingCall call = client.StartExecute(v1::LayerNorm(), {});
  while (echo.overload.refusals > 0) std::this_thread::yield();
  // A round trip, for the refusal to arrive.
  EXPECT_THAT(client.Health(), IsOk());
  call.Cancel();
  EXPECT_THAT(call.Wait(), Fails(StatusCode::kCancelled));
  EXPECT_EQ(echo.calls, 1);
}

TEST_F(ClientTest, ACallIsRetriedWithoutItsClientAndThenFreesItsRequest) {
  echo.overload.refusals = 1;
  auto values = std::make_shared<std::vector<float>>(1000);
  const std::weak_ptr<void> owner = values;
  const PendingCall call =
      Must(Client::Create(address))
          .StartExecute(v1::LayerNorm(), {ViewTensor("x", {1000}, *values, values)});
  values = nullptr;
  EXPECT_THAT(call.Wait(), IsOk());
  const absl::Time patience = absl::Now() + absl::Minutes(1);
  while (!owner.expired() && absl::Now() < patience) std::this_thread::yield();
  EXPECT_TRUE(owner.expired());
}

TEST_F(ClientTest, AdminCallsAndStreamsLeaveAnOverloadToTheCaller) {
  store.overload.refusals = 1;
  EXPECT_EQ(RetryDelay(client.Unload("m")), absl::ZeroDuration());
  EXPECT_EQ(store.unloads, 1);

  const Stream stream = client.OpenStream();
  EXPECT_EQ(RetryDelay(stream.Infer("full", {}).Wait().status()), absl::ZeroDuration());
  const absl::Status huge = stream.Infer("huge", {}).Wait().status();
  EXPECT_THAT(huge, Fails(StatusCode::kResourceExhausted));
  EXPECT_EQ(RetryDelay(huge), std::nullopt);
}

TEST_F(ClientTest, AStartedCallOutlivesItsClient) {
  std::string seen;
  const PendingCall call = Must(Client::Create(address))
                               .StartExecute(v1::LayerNorm(), {MakeScalar("n", 7)}, {.id = "mine"},
                                             [&](const auto& result) { seen = Must(result).id; });
  EXPECT_THAT(Must(Must(call.Wait()).Values<int>("n")), ElementsAre(7));
  EXPECT_EQ(seen, "mine");
  EXPECT_THAT(client.StartInfer("m", {}).Wait(), Fails(StatusCode::kNotFound, "no m"));
  EXPECT_THAT(client.StartExecute(v1::Tensor(), {}).Wait(), IsInvalid("not an op"));
}

TEST_F(ClientTest, AStartedCallEndsWhenCancelledOrLate) {
  const PendingCall call = client.StartInfer("slow", {});
  EXPECT_THAT(
      client.StartInfer("slow", {}, {.deadline = absl::Now() + absl::Milliseconds(20)}).Wait(),
      Fails(StatusCode::kDeadlineExceeded));
  EXPECT_FALSE(call.IsDone());
  call.Cancel();
  EXPECT_THAT(call.Wait(), Fails(StatusCode::kCancelled));
  call.Cancel();
}

TEST_F(ClientTest, AStreamAnswersInOrderAndOutlivesAFailure) {
  const Stream stream = client.OpenStream();
  const PendingCall failed = stream.Infer("absent", {});
  const v1::Tensor x = MakeTensor("x", {1 << 18}, std::vector<float>(1 << 18));
  std::vector<std::string> sent;
  std::vector<std::string> answered;
  // More than flow control lets through before a reply is read.
  for (int i = 0; i < 100; ++i) {
    stream.Execute(v1::LayerNorm(), {x}, {.id = sent.emplace_back(absl::StrCat(i))},
                   [&](const auto& result) { answered.push_back(Must(result).id); });
  }
  EXPECT_THAT(stream.Infer("m", {}, {.wait_for_ready = true}).Wait(), IsInvalid("OpenStream"));
  EXPECT_THAT(stream.Close(), IsOk());
  EXPECT_EQ(answered, sent);
  EXPECT_THAT(failed.Wait(), Fails(StatusCode::kNotFound, "no absent"));
  EXPECT_THAT(stream.Infer("m", {}).Wait(), Fails(StatusCode::kCancelled, "closed"));
}

TEST_F(ClientTest, AStreamsEndFailsWhatIsUnanswered) {
  const auto stopped = Fails(StatusCode::kUnavailable, "stopping");
  const Stream stream = client.OpenStream();
  EXPECT_THAT(stream.Execute(v1::LayerNorm(), {}).Wait(), IsOk());
  stream.Infer("stop", {});
  EXPECT_THAT(stream.Execute(v1::LayerNorm(), {}).Wait(), stopped);
  EXPECT_THAT(stream.Execute(v1::LayerNorm(), {}).Wait(), stopped);
  EXPECT_THAT(stream.Close(), stopped);

  const Stream other = client.OpenStream();
  const PendingCall slow = other.Infer("slow", {});
  other.Cancel();
  EXPECT_THAT(slow.Wait(), Fails(StatusCode::kCancelled));
}

TEST_F(ClientTest, AStreamThatIsDroppedIsStillAnswered) {
  const PendingCall call = Must(Client::Create(address)).OpenStream().Execute(v1::LayerNorm(), {});
  EXPECT_THAT(call.Wait(), IsOk());
}

TEST_F(ClientTest, SendsItsTokenAsABearer) {
  const Client admin = Must(Client::Create(address, {.token = "s3cret"}));
  EXPECT_EQ(Must(admin.Execute(v1::LayerNorm(), {})).warnings.back(), "Bearer s3cret");
}

TEST_F(ClientTest, HealthIsReadinessAndCanBeWaitedFor) {
  EXPECT_THAT(client.Health(), IsOk());
  server->GetHealthCheckService()->SetServingStatus(false);
  EXPECT_THAT(client.Health(), Fails(StatusCode::kUnavailable, "not ready"));
  auto waited =
      std::async(std::launch::async, [&] { return client.Health({.wait_for_ready = true}); });
  EXPECT_EQ(waited.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  server->GetHealthCheckService()->SetServingStatus(true);
  EXPECT_THAT(waited.get(), IsOk());
}

TEST_F(ClientTest, UploadedFilesComeBackFromAnExport) {
  std::string record((5 << 20) + 3, '\0');
  for (size_t i = 0; i < record.size(); ++i) record[i] = static_cast<char>(i % 251);
  const std::vector<fs::path> files = {folder.Write("in/model.mpk", record),
                                       folder.Write("in/empty", ""),
                                       folder.Write("in/model.pbtxt", "format: 1")};
  std::vector<uint64_t> left;
  const auto progress = [&](uint64_t done, uint64_t total) { left.push_back(total - done); };
  EXPECT_EQ(Must(client.Upload("m", files, {.version = 4, .progress = progress})).version(), 4);
  EXPECT_EQ(Must(client.Export("m", folder.path() / "a/b", {.progress = progress})).files_size(),
            3);
  ASSERT_EQ(left.size(), 14);
  EXPECT_EQ(left[0], (4 << 20) + 12);
  EXPECT_EQ(left[6] + left[13], 0);
  EXPECT_TRUE(Contents(folder.path() / "a/b") == Contents(folder.path() / "in"));
}

TEST_F(ClientTest, AFailedUploadHasTheFirstCause) {
  EXPECT_THAT(client.Upload("m", {folder.path() / "absent"}),
              Fails(StatusCode::kNotFound, "absent"));
  store.ending = {grpc::StatusCode::PERMISSION_DENIED, "admins only"};
  EXPECT_THAT(client.Upload("m", {folder.Write("large", std::string(20 << 20, 'x'))}),
              Fails(StatusCode::kPermissionDenied, "admins only"));
}

TEST_F(ClientTest, AnUploadFailsIfAFileOutgrowsItsSize) {
  // Its size is 0, and yet it has content.
  EXPECT_THAT(client.Upload("m", {"/proc/self/status"}), Fails(StatusCode::kAborted, "changed"));
}

TEST_F(ClientTest, AnExportMayBeCutIntoMessagesAnywhere) {
  store.Offer({{"a", 3}, {"b", 4}}, {"1", "", "2345", "67"});
  EXPECT_THAT(client.Export("m", folder.path()), IsOk());
  EXPECT_THAT(Contents(folder.path()), ElementsAre(Pair("a", "123"), Pair("b", "4567")));
}

TEST_F(ClientTest, AFailedExportLeavesNothing) {
  const auto fails = [&](StatusCode code, const char* message) {
    EXPECT_THAT(client.Export("m", folder.path() / "a/b/out"), Fails(code, message));
    EXPECT_THAT(Contents(folder.path()), IsEmpty()) << message;
  };
  fails(StatusCode::kDataLoss, "no files");
  store.Offer({{"a", 1}, {"b", 3}}, {"12"});
  fails(StatusCode::kDataLoss, "the last 2 bytes of b");
  store.Offer({{"a", 1}}, {"1", "2"});
  fails(StatusCode::kDataLoss, "more bytes");
  for (const std::string& name : {std::string("../../a"), (folder.path() / "a").native()}) {
    store.Offer({{name, 1}}, {"1"});
    fails(StatusCode::kDataLoss, "not a file's name");
  }
  store.ending = {grpc::StatusCode::ABORTED, "the files have changed"};
  for (const char* data : {"1", "12"}) {
    store.Offer({{"a", 2}}, {data});
    fails(StatusCode::kAborted, "the files have changed");
  }
}

TEST_F(ClientTest, AnExportReplacesNoFile) {
  folder.Write("b", "precious");
  store.Offer({{"a", 1}, {"b", 1}}, {"12"});
  EXPECT_THAT(client.Export("m", folder.path()), Fails(StatusCode::kAlreadyExists, "/b"));
  EXPECT_THAT(Contents(folder.path()), ElementsAre(Pair("b", "precious")));
}

TEST_F(ClientTest, CreateRefusesWhatCouldNeverWork) {
  for (const char* bad : {"", "9000", ":9000", "http://127.0.0.1:1"}) {
    EXPECT_THAT(Client::Create(bad), IsInvalid("HOST:PORT")) << bad;
  }
  EXPECT_THAT(Client::Create(address, {.token = "a\nb"}), IsInvalid("token"));
  EXPECT_THAT(Client::Create(address, {.tls = TlsOptions{.authorities = "ca.pem"}}),
              IsInvalid("PEM"));
  EXPECT_THAT(Client::Create(address, {.tls = TlsOptions{.key = "k"}}), IsInvalid("together"));
}

struct Replica {
  Replica() {
    grpc::EnableDefaultHealthCheckService(true);
    int port = 0;
    server = grpc::ServerBuilder()
                 .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                 .RegisterService(&echo)
                 .RegisterService(&store)
                 .BuildAndStart();
    address = absl::StrCat("127.0.0.1:", port);
  }

  void Stop() const { server->Shutdown(std::chrono::system_clock::now()); }

  test::Echo echo;
  test::Store store;
  std::unique_ptr<grpc::Server> server;
  std::string address;
};

class ReplicasTest : public testing::Test {
 protected:
  void Call(int times) const {
    for (int i = 0; i < times; ++i) {
      EXPECT_THAT(client.StartExecute(v1::LayerNorm(), {}).Wait(), IsOk());
      EXPECT_THAT(client.Unload("m"), IsOk());
    }
  }

  std::array<Replica, 2> replicas;
  Replica& low = replicas[replicas[0].address < replicas[1].address ? 0 : 1];
  Replica& high = replicas[&low == replicas.data() ? 1 : 0];
  const Client client = Must(Client::Create(absl::StrCat("ipv4:", high.address, ",", low.address)));
};

TEST_F(ReplicasTest, CallsTakeTurnsButAdminCallsStayOnOneUntilItIsGone) {
  while (low.echo.calls == 0 || high.echo.calls == 0) Must(client.Execute(v1::LayerNorm(), {}));
  low.echo.calls = high.echo.calls = 0;
  const Client pinned = client.Pinned();
  Call(10);
  EXPECT_EQ(low.echo.calls, 5);
  EXPECT_EQ(low.store.unloads, 10);
  EXPECT_EQ(client.Replicas().size(), 2);
  low.Stop();
  Call(10);
  EXPECT_EQ(high.echo.calls, 15);
  EXPECT_EQ(high.store.unloads, 10);
  EXPECT_THAT(pinned.Unload("m"), Fails(StatusCode::kUnavailable));
}

TEST_F(ReplicasTest, OneThatIsNotReadyIsTheLastResort) {
  low.server->GetHealthCheckService()->SetServingStatus(false);
  Call(10);
  EXPECT_EQ(low.echo.calls, 0);
  EXPECT_THAT(client.Health(), IsOk());
  high.Stop();
  Call(1);
  EXPECT_THAT(client.Health(), Fails(StatusCode::kUnavailable, "not ready"));
}

TEST_F(ReplicasTest, ARefusedCallGoesToTheNextReplica) {
  while (low.echo.calls == 0 || high.echo.calls == 0) Must(client.Execute(v1::LayerNorm(), {}));
  low.echo.calls = high.echo.calls = 0;
  low.echo.overload.refusals = 1000;
  Call(4);
  EXPECT_EQ(high.echo.calls, 4);
  EXPECT_THAT(low.echo.calls.load(), testing::AnyOf(3, 4));
}

TEST_F(ReplicasTest, AReplyThatBreaksOffIsAskedForAgain) {
  high.Stop();
  low.echo.breaks_off = true;
  low.echo.failures = 1;
  EXPECT_THAT(client.Execute(v1::LayerNorm(), {}), IsOk());
  low.echo.failures = 1;
  Call(1);
  EXPECT_EQ(low.echo.calls, 4);
}

TEST(TensorsTest, AViewSharesTheBytesAndHoldsTheirOwner) {
  auto values = std::make_shared<std::vector<float>>(1000, 2);
  const std::weak_ptr<void> owner = values;
  const void* bytes = values->data();
  v1::Tensor tensor = ViewTensor("x", {1000}, *values, values);
  values = nullptr;
  EXPECT_EQ(tensor.data().TryFlat()->data(), bytes);
  EXPECT_FALSE(owner.expired());
  std::vector<float> too_few(999);
  EXPECT_THAT(ReadTensor(tensor, too_few), IsInvalid("4000", "3996"));
  tensor.Clear();
  EXPECT_TRUE(owner.expired());
}

}  // namespace
}  // namespace kiln
