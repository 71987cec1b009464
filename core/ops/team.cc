#include "core/ops/team.h"

#include <utility>

namespace kiln {
namespace {

thread_local Team* current_team = nullptr;

}  // namespace

Team::Scope::Scope(Team* team) : outer_(std::exchange(current_team, team)) {}

Team::Scope::~Scope() { current_team = outer_; }

Team* Team::Current() { return current_team; }

}  // namespace kiln
