#include "core/graph/size_proof.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/graph/axes.h"
#include "core/graph/size_formula.h"

namespace kiln {
namespace {

// A proof is given up if it would infer more nodes than this, or hold more values of formulas.
constexpr int64_t kProofBudget = 1 << 20;

// What a window or a slice makes of the size of `axis`, read off the op's own shape inference.
std::optional<SizeFormula> ProbeFormula(const Graph& graph, const Node& node, int axis) {
  const absl::StatusOr<std::unique_ptr<Module>> module = node.Outliner();
  if (!module.ok()) return std::nullopt;
  NamedSpecs specs;
  for (const auto& [port, value] : node.inputs) specs.Add(port, graph.values[value].spec());
  bool refused = false;
  const auto output = [&](int64_t size) -> int64_t {
    specs.at("x").shape[axis] = size;
    const absl::StatusOr<Outline> outline = (*module)->Infer(specs, {});
    const int64_t result = outline.ok() ? outline->outputs[0].value.shape[axis] : kUnknownSize;
    refused |= result <= 0;
    return result;
  };
  // The usual strides divide it. One that does not fails the comparison below.
  constexpr int64_t kFar = int64_t{1024} * 9 * 5 * 7;
  const int64_t gained = output(2 * kFar) - output(kFar);
  if (refused || gained <= 0) return std::nullopt;
  const int64_t period = kFar / std::gcd(kFar, gained);
  auto formula = SizeFormula::Of(period, [&](int64_t n) { return output(kFar + n) - gained; });
  const bool repeats = formula && (*formula)(2 * kFar + 1) == output(2 * kFar + 1);
  return repeats && !refused ? formula : std::nullopt;
}

// Works out which sizes each free axis of the inputs can have.
class SizeProver {
 public:
  // What is known of one free axis.
  struct Choices {
    // From here on its formulas hold, and give no size of 1 that would broadcast.
    int64_t regular = 2;
    // Of such sizes, those that are left, by their remainders.
    std::vector<bool> remainders = {true};
    // If it is known that only a few are left: a list that has them all.
    std::optional<std::vector<int64_t>> few;
    // Whether none is left because a node broadcasts two sizes that grow alike but never agree.
    bool only_by_broadcast = false;
  };

  explicit SizeProver(const Graph& graph) : graph_(graph) {
    for (const auto& input : graph.inputs) {
      for (const int64_t size : graph.values[input.value].sizes) {
        if (size < 0) Define(size, {{size, SizeFormula::Identity()}});
      }
    }
  }

  // Fails if the node accepts nothing, whatever the free axes are.
  absl::Status Visit(const Node& node) {
    const OpNode rules = Describe(graph_, node);
    const AxisRule& rule = rules.axes;
    if (rule.regroups) {
      Regroup(rules);
    } else {
      for (int axis = 0; axis < ValueOf(node.y()).rank(); ++axis) MatchFollowers(rules, axis);
    }
    if (rule.grows_in_steps != nullptr && rule.grows_in_steps(node.op)) Sweep(node);
    if (rule.joins) Join(rules);
    if (rule.equal_sizes != nullptr) {
      for (const auto& [a, b] : rule.equal_sizes(rules)) Require(Find(a), Find(b));
    }
    const auto width = rule.width == nullptr ? std::nullopt : rule.width(rules);
    return width ? MatchWidth(node, *width) : absl::OkStatus();
  }

  // By the free axis's symbol.
  const std::map<int64_t, Choices>& choices() const { return choices_; }

 private:
  struct Size {
    // The symbol of the free axis that it is a function of; 0 for a constant.
    int64_t root;
    SizeFormula formula;
  };

  const Value& ValueOf(int value) const { return graph_.values[value]; }

  static std::optional<Size> WithRoot(int64_t root, std::optional<SizeFormula> formula) {
    return formula ? std::optional(Size{root, *std::move(formula)}) : std::nullopt;
  }

  std::optional<Size> Find(int64_t size) const {
    if (size >= 0) return WithRoot(0, SizeFormula::Constant(size));
    const auto found = sizes_.find(size);
    return found == sizes_.end() ? std::nullopt : std::optional(found->second);
  }

  void Define(int64_t symbol, const std::optional<Size>& size) {
    if (symbol >= 0 || !size || size->root == 0 || sizes_.contains(symbol)) return;
    const std::optional<int64_t> regular = size->formula.Reaches(2);
    if (!regular) return;
    spent_ += size->formula.period();
    if (spent_ > kProofBudget) return;
    sizes_.emplace(symbol, *size);
    choices_[size->root].regular = std::max(choices_[size->root].regular, *regular);
  }

  void Require(const std::optional<Size>& a, const std::optional<Size>& b,
               bool broadcasts = false) {
    if (!a || !b || (a->root == b->root ? a->root == 0 : a->root != 0 && b->root != 0)) return;
    Choices& choices = choices_[std::min(a->root, b->root)];
    const int64_t before = std::ssize(choices.remainders);
    const int64_t period = std::lcm(before, std::lcm(a->formula.period(), b->formula.period()));
    if (choices.few || period > kLongestPeriod) return;
    choices.few = a->formula.Crossings(b->formula);
    if (choices.few) return;
    std::vector<bool> left(period);
    for (int64_t n = 0; n < period; ++n) {
      left[n] = choices.remainders[n % before] && a->formula(n) == b->formula(n);
    }
    if (std::ranges::count(left, true) == 0) {
      choices.few.emplace();
      choices.only_by_broadcast = broadcasts;
    }
    choices.remainders = std::move(left);
  }

  // The sizes that become one axis of the output must agree.
  void MatchFollowers(const OpNode& node, int axis) {
    std::vector<int64_t> sizes;
    for (const auto& [port, input] : node.inputs) {
      for (int from = 0; from < std::ssize(input); ++from) {
        if (node.Follow(port, from) == axis) sizes.push_back(input[from]);
      }
    }
    if (node.axes.broadcasts) {
      for (const auto& [port, weight] : node.weights) {
        const int64_t own = axis + std::ssize(weight) - std::ssize(node.y());
        if (own >= 0) sizes.push_back(weight[own]);
      }
      std::erase(sizes, 1);
    }
    for (const int64_t size : sizes) {
      if (size != sizes.front()) Require(Find(sizes.front()), Find(size), node.axes.broadcasts);
      Define(node.y()[axis], Find(size));
    }
  }

  void Sweep(const Node& node) {
    const Value& y = ValueOf(node.y());
    for (int axis = 0; axis < y.rank(); ++axis) {
      if (y.sizes[axis] >= 0 || sizes_.contains(y.sizes[axis])) continue;
      const std::optional<Size> x = Find(ValueOf(node.x()).sizes[axis]);
      const auto outer = x ? ProbeFormula(graph_, node, axis) : std::nullopt;
      if (x && outer) Define(y.sizes[axis], WithRoot(x->root, x->formula.Then(*outer)));
    }
  }

  void Join(const OpNode& node) {
    const int axis = node.dim();
    std::optional<Size> sum = Find(0);
    for (const auto& input : node.inputs) {
      const std::optional<Size> part = Find(input.value[axis]);
      if (!sum || !part || (sum->root != 0 && part->root != 0 && sum->root != part->root)) return;
      sum = WithRoot(std::min(sum->root, part->root), sum->formula.Plus(part->formula));
    }
    Define(node.y()[axis], sum);
  }

  // x and y have as many elements, once the free sizes that they share are cancelled.
  void Regroup(const OpNode& node) {
    const Volume from = Volume::Of(node.x());
    const Volume to = Volume::Of(node.y());
    Shape given;
    Shape made;
    std::ranges::set_difference(from.symbols, to.symbols, std::back_inserter(given));
    std::ranges::set_difference(to.symbols, from.symbols, std::back_inserter(made));
    if (made.size() > 1 || std::min(from.known, to.known) == 0 ||
        std::max(from.known, to.known) > kProofBudget) {
      return;
    }
    const auto common = static_cast<int64_t>(std::gcd(from.known, to.known));
    const int64_t times = static_cast<int64_t>(from.known) / common;
    const int64_t over = static_cast<int64_t>(to.known) / common;
    if (!made.empty()) factors_[made[0]] = times;
    if (given.size() != 1) return;
    const auto scaled = [](const std::optional<Size>& size, int64_t by, int64_t divisor = 1) {
      const auto outer = SizeFormula::Of(divisor, [&](int64_t n) { return n * by / divisor; });
      return size && outer ? WithRoot(size->root, size->formula.Then(*outer)) : std::nullopt;
    };
    if (!made.empty()) Define(made[0], scaled(Find(given[0]), times, over));
    Require(scaled(Find(given[0]), times), scaled(Find(made.empty() ? 1 : made[0]), over));
  }

  absl::Status MatchWidth(const Node& node, int64_t width) {
    const int64_t size = ValueOf(node.x()).sizes.back();
    if (size >= 0) return absl::OkStatus();
    Require(Find(size), Find(width));
    if (!factors_.contains(size) || width % factors_[size] == 0) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("no input can run: ", node.label, " needs a width of ", width,
                     ", but the width of its input is always a multiple of ", factors_[size]));
  }

  const Graph& graph_;
  // These two are by symbol. A size is a multiple of its factor.
  absl::flat_hash_map<int64_t, Size> sizes_;
  absl::flat_hash_map<int64_t, int64_t> factors_;
  std::map<int64_t, Choices> choices_;
  int64_t spent_ = 0;
};

// The inputs' specs with `size` for the free axis `symbol`.
NamedSpecs InputsWith(const Graph& graph, int64_t symbol, int64_t size) {
  NamedSpecs specs;
  for (const auto& [name, index] : graph.inputs) {
    Value value = graph.values[index];
    std::ranges::replace(value.sizes, symbol, size);
    specs.Add(name, value.spec());
  }
  return specs;
}

// Why the graph refuses `size` for the free axis `symbol`, for the end of a sentence.
std::string Instance(const Graph& graph, int64_t symbol, int64_t size, const absl::Status& status) {
  const auto& input = *std::ranges::find_if(graph.inputs, [&](const auto& each) {
    return std::ranges::count(graph.values[each.value].sizes, symbol) > 0;
  });
  return absl::StrCat("if ", Quoted(input.name), " is ",
                      InputsWith(graph, symbol, size).at(input.name),
                      ", for one: ", status.message());
}

absl::StatusOr<std::optional<Warning>> TryChoices(const Graph& graph, int64_t symbol,
                                                  std::vector<int64_t> sizes,
                                                  const SizeProver::Choices& choices,
                                                  TryInputs try_inputs) {
  if ((std::ssize(sizes) + choices.regular) * std::ssize(graph.nodes) > kProofBudget) {
    return std::nullopt;
  }
  const auto attempt = [&](int64_t size) { return try_inputs(InputsWith(graph, symbol, size)); };
  // The size to show in a message, so one that a caller might send.
  const int64_t usual = std::max<int64_t>(choices.regular, 100);
  const absl::Status status = attempt(usual);
  if (status.ok()) return std::nullopt;
  const std::string instance = Instance(graph, symbol, usual, status);
  for (int64_t size = 1; size < choices.regular; ++size) sizes.push_back(size);
  if (std::ranges::none_of(sizes, [&](int64_t size) { return size > 0 && attempt(size).ok(); })) {
    return absl::InvalidArgumentError(
        absl::StrCat("no input can run, whatever its sizes; ", instance));
  }
  if (!choices.only_by_broadcast) return std::nullopt;
  return Warning{"broadcast_only",
                 absl::StrCat("only an input so small that a size falls to 1 can run; correct the "
                              "padding, or declare the sizes; ",
                              instance)};
}

// Positions are values, which shape inference does not see, but a fixed length decides them.
absl::Status CheckPositions(const Graph& graph) {
  // By value, the largest position in it.
  absl::flat_hash_map<int, int64_t> largest;
  for (const Node& node : graph.nodes) {
    const OpNode rules = Describe(graph, node);
    if (rules.axes.index_reached != nullptr) {
      if (const auto reached = rules.axes.index_reached(rules)) largest[node.y()] = *reached;
    }
    if (rules.axes.index_limit == nullptr || !largest.contains(node.x())) continue;
    const std::optional<int64_t> rows = rules.axes.index_limit(rules);
    if (!rows || largest[node.x()] < *rows) continue;
    return absl::InvalidArgumentError(absl::StrCat("no input can run: ", node.label, " has ", *rows,
                                                   " rows, but always reads position ",
                                                   largest[node.x()]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<Warning>> CheckSomeInputRuns(const Graph& graph,
                                                          TryInputs try_inputs) {
  SizeProver prover(graph);
  for (const Node& node : graph.nodes) ABSL_RETURN_IF_ERROR(prover.Visit(node));
  std::optional<Warning> first;
  for (const auto& [symbol, choices] : prover.choices()) {
    if (!choices.few) continue;
    ABSL_ASSIGN_OR_RETURN(std::optional<Warning> doubt,
                          TryChoices(graph, symbol, *choices.few, choices, try_inputs));
    if (!first) first = std::move(doubt);
  }
  ABSL_RETURN_IF_ERROR(CheckPositions(graph));
  return first;
}

}  // namespace kiln
